#include "apps/braid/run/run.h"
#include "apps/common/braid_commands.h"
#include "drivers/channel/socket.h"

namespace braid::cli {
namespace {

void add_devices(CLI::App& command, std::string& devices) {
  command.add_option("--devices", devices, "Show the program only these, such as braid0,braid1")
      ->type_name("NAMES");
}

}  // namespace

void add_program(CLI::App& command, RunOptions& program) {
  add_devices(command, program.devices);
  command.add_flag("--preload")->description("Has no effect: the shims are always preloaded");
  command.add_flag("--quiet", program.quiet, "Do not warn if it ends without opening a device");
  command.add_option("COMMAND", program.command, "The program and its arguments, after --")
      ->required();
  command.positionals_at_end();
}

void define_run(CLI::App& app) {
  auto [command, program] = add_command<RunOptions>(
      app, "run", "Run an RDMA program on Braid", [](const RunOptions& chosen) {
        run(chosen, shim_environment(channel::socket_path(), job_settings(channel::socket_path())));
      });
  add_program(command, program);
  auto [env, devices] = add_command<std::string>(
      app, "env", "Print what `run` sets, as shell commands", print_environment);
  add_devices(env, devices);
}

}  // namespace braid::cli
