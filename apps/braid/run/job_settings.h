// What NCCL, RCCL, Gloo, UCX and Open MPI must be told so that they use Braid, and use it safely.
// A setting is left out if the user has made it, in the environment or in the library's own files,
// except for the few where any other value would break the job. Those are replaced, with a warning.
#pragma once

#include <cstdint>
#include <string>

#include "drivers/os/process.h"

namespace braid::cli {

/// For a job that uses the daemon at `socket`, which need not be running.
Environment job_settings(const std::string& socket);

/// The same for a lab, where the libraries must not notice that all nodes are one machine.
Environment job_settings_in_lab(const std::string& socket, uint32_t node);

}  // namespace braid::cli
