#include "apps/braid/host/commands.h"
#include "apps/common/braid_commands.h"

namespace braid::cli {
namespace {

void add_host(CLI::App& command, HostOptions& options) {
  command
      .add_option("--config", options.config,
                  "By default, the running daemon's, or /etc/braid/braidd.yaml")
      ->type_name("FILE");
  command.add_option("--root", options.root, "Read /sys, /proc and /dev under this directory")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
}

}  // namespace

void define_host(CLI::App& app) {
  auto [doctor, checks] = add_command<DoctorOptions>(
      app, "doctor", "Check this host, and say how to fix what is wrong", run_doctor);
  doctor.add_option("PROGRAM", checks.program, "Check that this one would load the shim");
  add_host(doctor, checks);
  doctor.add_option("--user", checks.user, "The daemon's; by default the running one's, or braid")
      ->type_name("NAME");
  doctor.add_flag("--json", checks.json, "The findings as JSON");

  auto [topology, options] = add_command<HostOptions>(
      app, "topology", "Print an NCCL topology file, which says where each device's NIC is",
      print_topology);
  add_host(topology, options);
}

}  // namespace braid::cli
