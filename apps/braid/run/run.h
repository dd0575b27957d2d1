// `braid run` and `braid env`.
#pragma once

#include <string>

#include "drivers/os/process.h"

namespace braid::cli {

struct RunOptions {
  Command command;
  std::string devices;  // Names between commas; empty for all.
  bool quiet = false;   // No warning if it opens no device.
};

/// Returns `settings` plus the variables that make a program use the shim and the daemon at
/// `socket`.
Environment shim_environment(const std::string& socket, Environment settings);

void print_environment(const std::string& devices);

/// Replaces this process with the program.
[[noreturn]] void run(const RunOptions& options, Environment environment);

/// A search path such as PATH, with `directory` first and only once.
std::string with_first(const char* variable, const std::string& directory);

}  // namespace braid::cli
