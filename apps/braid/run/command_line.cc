#include "apps/braid/run/run.h"
#include "apps/common/braid_commands.h"
#include "drivers/channel/socket.h"

namespace braid::cli {
namespace {

void add_settings(CLI::App& command, RunOptions& program) {
  command
      .add_option("--devices", program.devices,
                  "Show the program only these, such as braid0,braid1")
      ->type_name("NAMES");
  command.add_flag("--gpu-memory", program.gpu_memory, "Let the program register CUDA memory");
}

}  // namespace

void add_program(CLI::App& command, RunOptions& program) {
  add_settings(command, program);
  command.add_flag("--preload")->description("Has no effect: the shims are always preloaded");
  command.add_flag("--quiet", program.quiet, "Do not warn if it ends without opening a device");
  add_words(command, program.command, "The program and its arguments, after --")->required();
}

void define_run(CLI::App& app) {
  auto [command, program] = add_command<RunOptions>(
      app, "run", "Run an RDMA program on Braid", [](const RunOptions& chosen) {
        const std::string socket = channel::socket_path();
        run(chosen, shim_environment(socket, job_settings(socket, chosen.gpu_memory)));
      });
  add_program(command, program);
  auto [env, settings] = add_command<RunOptions>(
      app, "env", "Print what `run` sets, as shell commands", print_environment);
  add_settings(env, settings);
}

}  // namespace braid::cli
