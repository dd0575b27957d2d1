#pragma once

#include <string>

#include "drivers/os/layout.h"
#include "drivers/os/process.h"

namespace braid {

/// Runs one of perf/'s matplotlib scripts, and returns its exit status.
inline int run_plotter(const std::string& script, Command arguments) {
  // Debian's matplotlib belongs to Debian's Python, whatever else is on the path.
  arguments.insert(arguments.begin(), {"/usr/bin/python3", "-B", data_directory() / script});
  return Process(arguments, {}).wait(10min).value_or(-1);
}

}  // namespace braid
