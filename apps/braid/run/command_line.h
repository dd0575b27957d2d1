#pragma once

#include "apps/braid/run/run.h"
#include "drivers/config/command_line.h"

namespace braid::cli {

/// `braid run` and `braid env`.
void define_run(CLI::App& app);

/// Adds the flags and the COMMAND argument that `braid run` and `braid lab exec` share.
void add_program(CLI::App& command, RunOptions& program);

}  // namespace braid::cli
