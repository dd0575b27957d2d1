#pragma once

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>

#include "apps/common/manual.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid {

/// Parses the arguments and runs the callbacks that `define` has set up. Whatever goes wrong
/// becomes one line on standard error and the exit status; a CLI::RuntimeError is only an exit
/// status. `section` is that of the manual.
template <class Definition>
int run_program(const char* name, int section, const char* purpose, int argc, char** argv,
                Definition define) noexcept {
  try {
    CLI::App app(purpose, name);
    app.set_version_flag("--version", format("{} {}", name, BRAID_VERSION));
    define(app);
    if (argc == 2 && std::string_view(argv[1]) == "--manual") {  // For the build.
      fmt::print("{}", manual::page_of(app, section));
      return 0;
    }
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    }
    if (std::fflush(stdout) != 0) throw_errno("cannot write the output");
    return 0;
  } catch (const CLI::RuntimeError& ending) {
    return ending.get_exit_code();
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "%s: %s (see --help)\n", name, error.what());
    return kExitUsage;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitFailure;
  }
}

}  // namespace braid
