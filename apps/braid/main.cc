#include "apps/common/braid_commands.h"
#include "apps/common/program.h"
#include "drivers/channel/socket.h"
#include "perf/cli/command_line.h"

namespace braid::cli {
namespace {

void define(CLI::App& app) {
  require_command(app);
  app.footer("BRAID_SOCKET names the daemon; by default it is " +
             std::string(channel::kDefaultSocket) +
             ".\nBRAID_DEVICES limits the devices that programs see, as --devices does.");
  // In the order of --help.
  define_run(app);
  define_status(app);
  define_planes(app);
  define_capture(app);
  define_host(app);
  define_service(app);
  define_lab(app);
#ifndef BRAID_WITHOUT_PERF
  define_sweep(app);
  define_sim(app);
#endif
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  return braid::run_program("braid", 1, "Runs programs on Braid, and looks after its daemon", argc,
                            argv, braid::cli::define);
}
