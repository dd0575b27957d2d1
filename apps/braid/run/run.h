// `braid run` and `braid env`.
#pragma once

#include <cstdint>
#include <string>

#include "drivers/os/process.h"

namespace braid::cli {

struct RunOptions {
  Command command;
  std::string devices;      // Names between commas; empty for all.
  bool gpu_memory = false;  // It may register GPU memory.
  bool quiet = false;       // No warning if it opens no device.
};

/// Returns `settings` plus the variables that make a program use the shim and the daemon at
/// `socket`.
Environment shim_environment(const std::string& socket, Environment settings);

void print_environment(const RunOptions& options);

/// Replaces this process with the program.
[[noreturn]] void run(const RunOptions& options, Environment environment);

/// A search path such as PATH, with `directory` first and only once.
std::string with_first(const char* variable, const std::string& directory);

// What NCCL, RCCL, Gloo, UCX and Open MPI must be told so that they use Braid, and use it safely.
// A setting is left out if the user has made it, in the environment or in the library's own files,
// except for the few where any other value would break the job. Those are replaced, with a warning.

/// For a job that uses the daemon at `socket`, which need not be running.
Environment job_settings(const std::string& socket, bool gpu_memory);

/// The same for a lab, where the libraries must not notice that all nodes are one machine.
Environment job_settings_in_lab(const std::string& socket, uint32_t node, bool gpu_memory);

}  // namespace braid::cli
