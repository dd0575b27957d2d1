#include "perf/cli/command_line.h"

#include "perf/sim/command.h"
#include "perf/sweep/command.h"
#include "transport/congestion/profile.h"

namespace braid::cli {

void define_sweep(CLI::App& app) {
  auto [command, options] = add_command<sweep::Options>(
      app, "sweep", "Measure goodput and latency as loss rises, beside TCP", sweep::run_command);
  const auto add = [&command](const char* name, auto& target, const char* type,
                              const char* purpose) {
    return command.add_option(name, target, purpose)->type_name(type)->capture_default_str();
  };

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
      ->check(within(1U, sweep::Options::kMaxRepeats));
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
      ->check(within(0U, UINT32_MAX));
  command.add_option("--profile", options.profile, "Instead of the scenario's")
      ->check(CLI::IsMember(kBuiltinProfiles));
  command.add_option("--contender", options.contenders, "Run only these of the scenario's")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAME,...");
  command.add_option("--out", options.out, "Write time series and plots there")->type_name("DIR");
  command.add_flag("--check", options.check, "Hold the worst of five seeds to the targets");
}

}  // namespace braid::cli
