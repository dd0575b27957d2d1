#pragma once

#include "drivers/config/command_line.h"

namespace braid::cli {

/// `braid doctor` and `braid topology`.
void define_host(CLI::App& app);

}  // namespace braid::cli
