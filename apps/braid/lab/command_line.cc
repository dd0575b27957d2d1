#include "apps/braid/lab/fabric.h"
#include "apps/braid/lab/lab.h"
#include "apps/braid/lab/routers.h"
#include "apps/braid/run/run.h"
#include "apps/common/braid_commands.h"
#include "drivers/channel/protocol.h"
#include "transport/wire/format.h"

namespace braid::cli {
namespace {

void add_percent(CLI::App& command, const char* name, std::optional<double>& target,
                 const char* purpose) {
  const auto parse = [](const std::string& text) {
    const std::optional<double> fraction = parse_percent(text.ends_with('%') ? text : text + '%');
    return fraction <= 1.0 ? fraction : std::nullopt;
  };
  add_parsed(command, name, target, parse, "a percentage from 0 to 100", purpose)
      ->type_name("PERCENT");
}

void define_lab_up(CLI::App& lab) {
  auto [command, options] = add_command<LabOptions>(
      lab, "up", "Start it", [](const LabOptions& chosen) { Lab().up(chosen); });
  command.option_defaults()->always_capture_default();
  command.add_option("--nodes", options.nodes, "How many daemons")->check(CLI::Range(1, 64));
  command
      .add_option("--planes", options.planes,
                  "Ports of each device; by default 1, or 2 on the routed wire")
      ->check(CLI::Range(1U, wire::kMaxPlanes));
  command.add_option("--devices", options.devices, "On each, with its own planes, as on a rail")
      ->check(CLI::Range(1U, wire::kMaxPlanes));
  command.add_option("--workers", options.workers, "Threads for each device")
      ->check(CLI::Range(1U, channel::kMaxWorkers));
  command.add_option("--wire", options.wire, "What joins them")
      ->check(CLI::IsMember({"vhost", "udp", "routed"}));
  command.add_option("--spines", options.spines, "On each plane of the routed wire; by default 2")
      ->check(CLI::Range(1U, LabFabric::kMaxSpines));
  const auto parse_link_rate = [](const std::string& text) {
    const std::optional<double> gbps = parse_gbps(text);
    return gbps >= 0.01 && gbps <= 100 ? gbps : std::nullopt;
  };
  add_parsed(command, "--link-rate", options.link_rate, parse_link_rate, "a rate from 10M to 100G",
             "Of the routers' ports; by default 1G")
      ->type_name("RATE");
  command.add_option("--mtu", options.mtu, "Of the links")->check(CLI::Range(576, 9216));
  command.add_option("--encapsulation", options.encapsulation, "Of MetaRoCE, on the vhost wire")
      ->check(CLI::IsMember({"udp", "ethernet"}));
  command.add_flag("--ipv6", options.ipv6, "Use IPv6 addresses");
  command.add_option("--settings", options.settings, "More keys for the daemons, such as profiles")
      ->check(CLI::ExistingFile);
  command.add_option("--exit-with", options.owner, "Stop the daemons when this process ends")
      ->type_name("PID");
}

void define_lab_set(CLI::App& lab) {
  auto [command, changes] =
      add_command<FaultChanges>(lab, "set", "Change the faults in what nodes receive",
                                [](const FaultChanges& chosen) { Lab().set_faults(chosen); });
  command.add_option("--node", changes.node, "Only this node");
  command.add_option("--plane", changes.plane, "Only this plane");
  add_percent(command, "--loss", changes.loss, "Drop packets; 100 is a black hole");
  add_parsed(command, "--burst", changes.burst, Burst::parse, Burst::kExpected,
             "The mean run of those losses; 1 for independent ones")
      ->type_name("PACKETS|TIME");
  add_percent(command, "--reorder", changes.reorder, "Hold packets back for up to 100us");
  add_percent(command, "--duplicate", changes.duplicate, "Deliver packets twice");
  add_percent(command, "--corrupt", changes.corrupt, "Flip one bit of packets");
  add_time(command, "--delay", changes.delay, "Delay every packet, by up to 1s");
  add_parsed(command, "--rate", changes.rate_gbps, parse_gbps, "a rate such as 10G or 500M",
             "Add a bottleneck that marks ECN; 0 removes it")
      ->type_name("RATE");
}

// Removes the "--" that CLI11 leaves in front of a command that follows a positional argument.
void drop_separator(Command& command) {
  if (command.size() > 1 && command.front() == "--") command.erase(command.begin());
}

void define_lab_routers(CLI::App& lab) {
  const auto routers = [] { return LabRouters(Lab().directory()); };
  for (const bool failing : {true, false}) {
    auto [command, part] =
        add_command<FabricPart>(lab, failing ? "fail" : "repair",
                                failing ? "Break a spine, a link or a plane of the routed wire"
                                        : "Mend that, or everything",
                                [=](const FabricPart& chosen) {
                                  failing ? routers().fail(chosen) : routers().repair(chosen);
                                });
    command.add_option("--plane", part.plane, "Only on this plane; alone, all of its nodes' links");
    CLI::Option* spine =
        command.add_option("--spine", part.spine, "This spine, which drops packets in silence");
    command.add_option("--node", part.node, "This node's link, which loses its carrier")
        ->excludes(spine);
    if (failing) add_percent(command, "--loss", part.loss, "What the spine drops; by default 100");
  }

  auto [list, as_json] =
      add_command<bool>(lab, "routers", "Show the routers' own counters, in packets",
                        [=](bool chosen) { routers().print_counters(chosen); });
  list.add_flag("--json", as_json, "As JSON");

  auto [enter, where] = add_command<std::pair<std::string, Command>>(
      lab, "router", "Run a program on a router, as its root", [=](auto& chosen) {
        drop_separator(chosen.second);
        routers().execute_in(chosen.first, chosen.second);
      });
  enter.add_option("NAME", where.first, "Such as plane0-leaf1 or plane1-spine0")->required();
  add_words(enter, where.second, "The program and its arguments, after --")->required();
}

}  // namespace

void define_lab(CLI::App& app) {
  CLI::App& lab = *app.add_subcommand("lab", "A cluster on this machine, kept in $BRAID_LAB");
  require_command(lab);
  define_lab_up(lab);

  struct Execution {
    uint32_t node = 0;
    RunOptions program;
  };
  auto [exec, execution] =
      add_command<Execution>(lab, "exec", "Run a program on a node", [](Execution& chosen) {
        drop_separator(chosen.program.command);
        run(chosen.program, Lab().environment(chosen.node, chosen.program.gpu_memory));
      });
  exec.add_option("NODE", execution.node, "0, 1, ...")->required();
  add_program(exec, execution.program);

  const auto add_for_node = [&](const char* name, const char* purpose, void (*action)(uint32_t)) {
    auto [command, node] = add_command<uint32_t>(lab, name, purpose, action);
    command.add_option("NODE", node, "0, 1, ...")->required();
  };
  add_for_node("address", "Print a node's address",
               [](uint32_t node) { fmt::print("{}\n", Lab().address(node)); });
  add_for_node("socket", "Print the socket of a node's daemon",
               [](uint32_t node) { fmt::print("{}\n", Lab().socket(node)); });
  add_for_node("pid", "Print the pid of a node's daemon",
               [](uint32_t node) { fmt::print("{}\n", Lab().pid(node)); });
  add_for_node("restart", "Start a node's daemon again, whether or not it has died",
               [](uint32_t node) { Lab().restart(node); });
  define_lab_set(lab);
  define_lab_routers(lab);
  lab.add_subcommand("down", "Stop it, and remove its files")->callback([] { Lab().down(); });
}

}  // namespace braid::cli
