// What NCCL, RCCL, Gloo, UCX and Open MPI must be told so that they use Braid, and use it safely.
// A setting is left out if the user has made it, in the environment or in the library's own files.
#pragma once

#include <cstdint>

#include "drivers/os/process.h"

namespace braid::cli {

Environment job_settings();

/// The same for a lab, whose nodes are one machine that must not be noticed as such.
Environment job_settings_in_lab(uint32_t node);

}  // namespace braid::cli
