// `braid run` and `braid env`.
#pragma once

#include <string>

#include "drivers/os/process.h"

namespace braid::cli {

/// What puts a program on the shim and on the daemon at `socket`.
Environment shim_environment(const std::string& socket);

void print_environment();

/// Becomes the program.
[[noreturn]] void run(const Command& command, const Environment& environment);

/// A search path such as PATH, with `directory` first and only once.
std::string with_first(const char* variable, const std::string& directory);

}  // namespace braid::cli
