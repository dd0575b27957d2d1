#pragma once

#include "drivers/config/command_line.h"

namespace braid::cli {

/// `braid lab` and its subcommands.
void define_lab(CLI::App& app);

}  // namespace braid::cli
