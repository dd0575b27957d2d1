// The commands of `braid`. Each folder of apps/braid defines its own, in its command_line.cc.
#pragma once

#include "drivers/config/command_line.h"

namespace braid::cli {

struct RunOptions;

void define_run(CLI::App& app);      // run, env
void define_status(CLI::App& app);   // status, top
void define_planes(CLI::App& app);   // ping, drain, undrain
void define_capture(CLI::App& app);  // capture
void define_host(CLI::App& app);     // doctor, topology
void define_service(CLI::App& app);  // reload, retire
void define_lab(CLI::App& app);      // lab and its subcommands

/// Adds the flags and the COMMAND argument that `braid run` and `braid lab exec` share.
void add_program(CLI::App& command, RunOptions& program);

}  // namespace braid::cli
