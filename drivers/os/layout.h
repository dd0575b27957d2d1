// Where Braid's own files are, whether this program runs from a build tree or from any prefix.
#pragma once

#include <filesystem>

namespace braid {

/// Holds braid and braidd.
std::filesystem::path program_directory();

/// Holds the shims, and must never be a system library directory.
std::filesystem::path library_directory();

/// Holds the program that `braid sweep` runs on the shim.
std::filesystem::path sweep_directory();

/// Holds what is installed from perf/.
std::filesystem::path data_directory();

}  // namespace braid
