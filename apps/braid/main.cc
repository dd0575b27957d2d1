// The command line only. Each command's work is in a file of its own.

#include <CLI/CLI.hpp>
#include <memory>

#include "apps/braid/admin/capture.h"
#include "apps/braid/admin/planes.h"
#include "apps/braid/admin/service.h"
#include "apps/braid/admin/status.h"
#include "apps/braid/host/doctor/doctor.h"
#include "apps/braid/host/topology.h"
#include "apps/braid/lab/fabric.h"
#include "apps/braid/lab/lab.h"
#include "apps/braid/lab/routers.h"
#include "apps/braid/run/job_settings.h"
#include "apps/braid/run/run.h"
#include "apps/common/program.h"
#include "drivers/channel/protocol.h"
#include "drivers/channel/socket.h"
#include "drivers/config/units.h"
#include "perf/sim/command.h"
#include "perf/sweep/command.h"
#include "transport/congestion/profile.h"
#include "transport/wire/format.h"

namespace braid::cli {
namespace {

/// Adds a command that calls `action` with its options, and returns both for the flags to be added.
template <class Options, class Action>
std::pair<CLI::App&, Options&> add_command(CLI::App& parent, const char* name, const char* purpose,
                                           Action action) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = parent.add_subcommand(name, purpose);
  command->callback([options, action] { action(*options); });
  return {*command, *options};
}

/// An option whose text `parse` turns into a value, or into nullopt if it is not `expected`.
template <class Target, class Parser>
CLI::Option* add_parsed(CLI::App& command, const char* name, Target& target, Parser parse,
                        const char* expected, const char* purpose) {
  const auto store = [=, &target](const std::string& text) {
    const auto value = parse(text);
    if (!value) throw UsageError(format("{} takes {}, not '{}'", name, expected, text));
    target = *value;  // NOLINT(bugprone-optional-value-conversion): not every target is one.
  };
  return command.add_option_function<std::string>(name, store, purpose);
}

template <class Target>
void add_time(CLI::App& command, const char* name, Target& target, const char* purpose) {
  add_parsed(command, name, target, parse_time, "a time such as 50us or 2ms", purpose)
      ->type_name("TIME");
}

void add_percent(CLI::App& command, const char* name, std::optional<double>& target,
                 const char* purpose) {
  const auto parse = [](const std::string& text) {
    const std::optional<double> fraction = parse_percent(text.ends_with('%') ? text : text + '%');
    return fraction <= 1.0 ? fraction : std::nullopt;
  };
  add_parsed(command, name, target, parse, "a percentage from 0 to 100", purpose)
      ->type_name("PERCENT");
}

// CLI11's own check comes before the one that would name a misspelt command.
void require_command(CLI::App& parent) {
  parent.require_subcommand(0, 1);
  parent.callback([&parent] {
    if (parent.get_subcommands().empty()) throw CLI::RequiredError("A command");
  });
}

void add_devices(CLI::App& command, std::string& devices) {
  command.add_option("--devices", devices, "Show the program only these, such as braid0,braid1")
      ->type_name("NAMES");
}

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

void add_interval(CLI::App& command, Nanos& target, const char* purpose) {
  const auto parse = [](const std::string& text) {
    const std::optional<Nanos> time = parse_time(text);
    return time >= 10ms && time <= 3600s ? time : std::nullopt;
  };
  add_parsed(command, "--interval", target, parse, "a time from 10ms to 3600s", purpose)
      ->type_name("TIME");
}

void define_status(CLI::App& app) {
  auto [command, options] = add_command<StatusOptions>(
      app, "status", "Show rates, workers, ports, clients, QPs and counters", print_status);
  command.add_flag("--json", options.json, "Everything, as JSON");
  command.add_flag("--flows", options.flows, "Also each QP's flows");
  add_interval(command, options.interval, "Measure rates over this time; by default 200ms");

  auto [top, live] =
      add_command<TopOptions>(app, "top", "Show the same, live, with the busiest first", show_top);
  top.add_flag("--flows", live.flows, "Also each QP's flows");
  add_interval(top, live.interval, "Between views; by default 1s");
  top.add_option("--count", live.count, "Print this many views as plain text, and end")
      ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
}

void define_service(CLI::App& app) {
  app.add_subcommand("reload", "Make the daemon read its file again, and name what needs a restart")
      ->callback(reload);
  auto [command, options] = add_command<RetireOptions>(
      app, "retire", "Make the daemon refuse new programs and end when idle, for an upgrade",
      retire);
  CLI::Option* wait = command.add_flag("--wait", options.wait, "Return when it has ended");
  command.add_flag("--cancel", options.cancel, "Take new programs again")->excludes(wait);
}

void define_capture(CLI::App& app) {
  auto [command, options] = add_command<CaptureOptions>(
      app, "capture", "Write the frames sent and received to a pcap file", capture);
  command.add_option("--write", options.file, "The file")->type_name("FILE")->required();
  command.add_option("--count", options.count, "Stop after this many frames, and not at Ctrl-C")
      ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
  command.add_option("--device", options.device, "By default, the first");
}

void define_planes(CLI::App& app) {
  auto [command, options] =
      add_command<PingOptions>(app, "ping", "Send MetaRoCE echoes on every plane", ping);
  command.add_option("ADDRESS", options.address, "The peer's address, as in its GID")->required();
  command.add_option("--count", options.count, "Echoes on each plane")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  add_time(command, "--timeout", options.timeout, "How long to wait for each; by default 1s");
  command.add_option("--device", options.device, "By default, the first");

  for (const bool drained : {true, false}) {
    auto [drain, port] = add_command<std::string>(
        app, drained ? "drain" : "undrain",
        drained ? "Take a port out of use, for maintenance" : "Use a drained port again",
        [drained](const std::string& name) { set_drained(name, drained); });
    drain.add_option("PORT", port, "Its name (braid0:1), plane, address or device")->required();
  }
}

template <class Options>
void add_host(CLI::App& command, Options& options) {
  command
      .add_option("--config", options.config,
                  "By default, the running daemon's, or /etc/braid/braidd.yaml")
      ->type_name("FILE");
  command.add_option("--root", options.root, "Read /sys, /proc and /dev under this directory")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
}

void define_host(CLI::App& app) {
  auto [doctor, checks] = add_command<DoctorOptions>(
      app, "doctor", "Check this host, and say how to fix what is wrong", run_doctor);
  doctor.add_option("PROGRAM", checks.program, "Check that this one would load the shim");
  add_host(doctor, checks);
  doctor.add_option("--user", checks.user, "The daemon's; by default the running one's, or braid")
      ->type_name("NAME");
  doctor.add_flag("--json", checks.json, "The findings as JSON");

  auto [topology, options] = add_command<TopologyOptions>(
      app, "topology", "Print an NCCL topology file, which says where each device's NIC is",
      print_topology);
  add_host(topology, options);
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

// After a positional argument, CLI11 passes the separator on.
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
  enter.add_option("COMMAND", where.second, "The program and its arguments, after --")->required();
  enter.positionals_at_end();
}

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
        run(chosen.program, Lab().environment(chosen.node));
      });
  exec.add_option("NODE", execution.node, "0, 1, ...")->required();
  add_program(exec, execution.program);

  const auto add_query = [&](const char* name, const char* purpose, auto query) {
    auto [command, node] = add_command<uint32_t>(lab, name, purpose, [query](uint32_t chosen) {
      fmt::print("{}\n", (Lab().*query)(chosen));
    });
    command.add_option("NODE", node, "0, 1, ...")->required();
  };
  add_query("address", "Print a node's address", &Lab::address);
  add_query("pid", "Print the pid of a node's daemon", &Lab::pid);
  auto [restart, node] = add_command<uint32_t>(
      lab, "restart", "Start a node's daemon again, whether or not it has died",
      [](uint32_t chosen) { Lab().restart(chosen); });
  restart.add_option("NODE", node, "0, 1, ...")->required();
  define_lab_set(lab);
  define_lab_routers(lab);
  lab.add_subcommand("down", "Stop it, and remove its files")->callback([] { Lab().down(); });
}

void define_sweep(CLI::App& app) {
  auto [command, options] = add_command<sweep::Options>(
      app, "sweep", "Measure goodput and latency as loss rises, beside TCP", sweep::run_command);
  const auto add = [&command](const char* name, auto& target, const char* type,
                              const char* purpose) {
    return command.add_option(name, target, purpose)->type_name(type)->capture_default_str();
  };
  const auto from_one_to = [](uint32_t most) { return CLI::Range(1U, most).description(""); };

  command.option_defaults()->group("What to sweep, each a list with commas");
  add("--loss", options.loss, "PERCENT", "Of the packets in each direction");
  add("--burst", options.burst, "PACKETS|TIME", "The mean run of losses; 1 for independent ones");
  add("--delay", options.delay, "TIME", "Added in each direction");
  add("--size", options.size, "BYTES", "Of a message");
  add("--operation", options.operation, "NAME", "write, read or send");
  add("--flows", options.flows, "N", "The most that the QP sends on; 0 for the profile's");
  add("--profile", options.profile, "NAME", "default, baseline, or one of the daemon's own");

  command.option_defaults()->group("How");
  add("--repeats", options.repeats, "N", "Of each point")
      ->check(from_one_to(sweep::Options::kMaxRepeats));
  CLI::Option* duration = add("--duration", options.duration, "TIME",
                              "Of each repeat's goodput; latency takes half as long");
  add("--timeout", options.timeout, "TIME", "Give up a point where nothing moves for this long");
  add("--depth", options.depth, "N", "Messages in flight; 0 for 8 MiB of them, at most 512");
  add("--latency-size", options.latency_size, "BYTES",
      "0 for the size; a single size is cut to 4 KiB");
  add("--seed", options.seed, "N", "Of the data and Braid's losses");
  command.add_flag("--shared-memory", options.shared_memory, "Use memory that the daemon can map");
  command.add_flag("--no-tcp", options.no_tcp, "Leave out kernel TCP");

  command.option_defaults()->group("Where, by default in a lab of its own");
  const auto not_empty = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  CLI::Option* server = add("--server", options.server, "ADDRESS[:PORT]",
                            "Be the target of one sweep, on this host's daemon")
                            ->check(not_empty);
  CLI::Option* peer = add("--peer", options.peer, "ADDRESS[:PORT]",
                          "Sweep from this host's daemon to that server's")
                          ->check(not_empty);
  CLI::Option* device =
      add("--device", options.device, "NAME", "With those two; by default, the first");
  add("--wire", options.wire, "WIRE", "As for `lab up`")->excludes(peer);
  add("--planes", options.planes, "N", "As for `lab up`")->excludes(peer);
  add("--settings", options.settings, "FILE", "As for `lab up`")
      ->check(CLI::Validator(CLI::ExistingFile).description(""))
      ->excludes(peer);
  command
      .add_flag("--sim", options.sim,
                "In the simulator, beside RoCEv2, Homa, TTPoE and DCTCP; --duration is then 10ms")
      ->excludes(peer, "--wire", "--planes", "--settings", "--shared-memory", "--timeout");

  command.option_defaults()->group("Results");
  CLI::Option* out = command.add_option("--out", options.out, "By default, the current directory")
                         ->type_name("DIR")
                         ->check(not_empty);
  CLI::Option* overwrite =
      command.add_flag("--overwrite", options.overwrite, "Replace results that are there");
  CLI::Option* plot =
      command.add_option("--plot", options.plot, "Only draw earlier results, together")
          ->type_name("RESULT");

  // An option that would have no effect is a mistake.
  command.parse_complete_callback([=, &order = command.parse_order(), &chosen = options] {
    if (chosen.sim && !*duration) chosen.duration = sweep::Options::kSimulatedDuration;
    for (const CLI::Option* given : order) {
      const CLI::Option* mode = *plot ? plot : *server ? server : nullptr;
      const bool fits = mode == plot ? given == out || given == overwrite : given == device;
      if (mode != nullptr && given != mode && !fits) {
        throw UsageError(format("{} does not go with {}", given->get_name(), mode->get_name()));
      }
    }
    if (*device && !*server && !*peer) throw UsageError("--device goes with --server or --peer");
  });
}

void define_sim(CLI::App& app) {
  auto [command, options] =
      add_command<sim::Options>(app, "sim", "Simulate a fabric in virtual time", sim::run_command);
  command.add_option("SCENARIO", options.scenario, "Its YAML file; with --check, also a directory")
      ->required();
  command.add_flag("--json", options.json, "The results as JSON");
  command.add_option("--seed", options.seed, "Instead of the scenario's")
      ->check(CLI::Range(0U, UINT32_MAX).description(""));
  command.add_option("--profile", options.profile, "Instead of the scenario's")
      ->check(CLI::IsMember(kBuiltinProfiles));
  command.add_option("--contender", options.contenders, "Run only these of the scenario's")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAME,...");
  command.add_option("--out", options.out, "Write time series and plots there")->type_name("DIR");
  command.add_flag("--check", options.check, "Hold the worst of five seeds to the targets");
}

void define(CLI::App& app) {
  require_command(app);
  app.footer("BRAID_SOCKET names the daemon; by default it is " +
             std::string(channel::kDefaultSocket) +
             ".\nBRAID_DEVICES limits the devices that programs see, as --devices does.");
  define_run(app);
  define_status(app);
  define_planes(app);
  define_capture(app);
  define_host(app);
  define_service(app);
  define_lab(app);
  define_sweep(app);
  define_sim(app);
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  return braid::run_program("braid", 1, "Runs programs on Braid, and looks after its daemon", argc,
                            argv, braid::cli::define);
}
