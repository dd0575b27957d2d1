#include "perf/cli/command_line.h"

#include "perf/sim/command.h"
#include "perf/sweep/command.h"
#include "transport/congestion/profile.h"

namespace braid::cli {

void define_sweep(CLI::App& app) {
  auto [command, options] = add_command<sweep::Options>(
      app, "sweep", "Measure what loss does to Braid beside TCP, or to a job of your own",
      sweep::run_command);
  const auto add = [&command](const char* name, auto& target, const char* type,
                              const char* purpose) {
    return command.add_option(name, target, purpose)->type_name(type)->capture_default_str();
  };
  const auto not_empty = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };

  CLI::Option* job =
      add_words(command, options.job, "After --, a job to sweep in place of its own traffic");

  command.option_defaults()->group("The faults, each a list with commas");
  CLI::Option* loss = add("--loss", options.loss, "PERCENT",
                          "Of the packets in each direction; for a job, 0,1,10 by default");
  add("--burst", options.burst, "PACKETS|TIME", "The mean run of losses; 1 for independent ones");
  add("--reorder", options.reorder, "PERCENT", "Of the packets, held back for up to 100us");
  add("--delay", options.delay, "TIME", "Added in each direction");
  CLI::Option* rate = command
                          .add_option("--rate", options.rate,
                                      "Of a link before the loss, or 0 for none; by default 8G,0 "
                                      "for its own traffic in its own lab, and otherwise 0")
                          ->type_name("RATE");

  const std::string own_traffic = "Its own traffic; the first five are lists";
  command.option_defaults()->group(own_traffic);
  add("--size", options.size, "BYTES", "Of a message");
  add("--operation", options.operation, "NAME", "write, read or send");
  add("--qps", options.qps, "N", "QPs that take the messages in turn");
  add("--flows", options.flows, "N", "The most that a QP sends on; 0 for the profile's");
  add("--profile", options.profile, "NAME", "default, baseline, or one of the daemon's own");
  CLI::Option* duration = add("--duration", options.duration, "TIME",
                              "Of each turn's goodput, by default 100ms; latency takes half")
                              ->check(not_empty);
  add("--depth", options.depth, "N", "Messages in flight; 0 for 8 MiB of them, at most 512");
  add("--latency-size", options.latency_size, "BYTES",
      "0 for the size; a single size is cut to 4 KiB");
  add("--seed", options.seed, "N", "Of the data and Braid's losses");
  command.add_flag("--shared-memory", options.shared_memory, "Use memory that the daemon can map");
  command.add_flag("--no-tcp", options.no_tcp, "Leave out kernel TCP");

  command.option_defaults()->group("A job");
  CLI::Option* pattern = add("--pattern", options.pattern, "REGEX",
                             "Compare the number that its first group picks from the output, "
                             "and not the time; as for grep -E")
                             ->check(not_empty);
  command.add_flag("--lower-is-better", options.lower_is_better, "That number is a time or a cost")
      ->needs(pattern);

  command.option_defaults()->group("How long");
  add("--precision", options.precision, "PERCENT",
      "Repeat a point until its 95% interval is within this on each side");
  CLI::Option* budget = add("--budget", options.budget, "TIME",
                            "Or until this has passed; by default 120s, or 600s for a job")
                            ->check(not_empty);
  CLI::Option* repeats =
      command.add_option("--repeats", options.repeats, "Exactly so many; with --budget, the most")
          ->type_name("N")
          ->check(within(1U, sweep::Effort::kMaxRepeats));
  CLI::Option* timeout = add("--timeout", options.timeout, "TIME",
                             "Give up a point where nothing moves, or a job runs, for this long; "
                             "for a job, 600s by default");

  command.option_defaults()->group("Where, by default in a lab of its own");
  CLI::Option* server =
      add("--server", options.server, "ADDRESS[:PORT]", "Lend this host's daemon to one sweep")
          ->check(not_empty);
  CLI::Option* peer = add("--peer", options.peer, "ADDRESS[:PORT]",
                          "Use this host's daemon and that server's; for a job, a list of them")
                          ->check(not_empty);
  CLI::Option* device = add("--device", options.device, "NAME",
                            "With those two; by default the first, or all for a job");
  CLI::Option* lab =
      command.add_flag("--lab", options.lab, "In the lab that is up in $BRAID_LAB")->excludes(peer);
  CLI::Option* user =
      add("--user", options.user, "NAME", "For root: run the ends or the job as this user")
          ->check(not_empty);
  CLI::Option* nodes =
      add("--nodes", options.nodes, "N", "As for `lab up`, for a job")->excludes(peer, lab);
  add("--wire", options.wire, "WIRE", "As for `lab up`")->excludes(peer, lab);
  add("--planes", options.planes, "N", "As for `lab up`")->excludes(peer, lab);
  add("--settings", options.settings, "FILE", "As for `lab up`")
      ->check(CLI::Validator(CLI::ExistingFile).description(""))
      ->excludes(peer, lab);
  CLI::Option* sim =
      command
          .add_flag("--sim", options.sim,
                    "In the simulator, beside RoCEv2, Homa, TTPoE and DCTCP; 5 repeats of 10ms")
          ->excludes(peer, lab, user, rate, timeout)
          ->excludes("--wire", "--planes", "--settings", "--shared-memory", "--qps", "--reorder");

  command.option_defaults()->group("Results");
  CLI::Option* out = command.add_option("--out", options.out, "By default, the current directory")
                         ->type_name("DIR")
                         ->check(not_empty);
  CLI::Option* overwrite =
      command.add_flag("--overwrite", options.overwrite, "Replace results that are there");
  CLI::Option* plot =
      command.add_option("--plot", options.plot, "Only draw earlier results, together")
          ->type_name("RESULT");

  command.parse_complete_callback([=, &order = command.parse_order(), &chosen = options] {
    // An option that would have no effect is a mistake.
    for (const CLI::Option* given : order) {
      const CLI::Option* mode = *plot ? plot : *server ? server : nullptr;
      const bool fits = mode == plot ? given == out || given == overwrite : given == device;
      if (mode != nullptr && given != mode && !fits) {
        throw UsageError(format("{} does not go with {}", given->get_name(), mode->get_name()));
      }
      if (*job && (given->get_group() == own_traffic || given == sim)) {
        throw UsageError(format("{} does not go with a job, here '{}'", given->get_name(),
                                sweep::printable(chosen.job.front())));
      }
      if (!*job && (given == pattern || given == nodes)) {
        throw UsageError(format("{} needs a job, after --", given->get_name()));
      }
    }
    if (*device && !*server && !*peer) throw UsageError("--device goes with --server or --peer");
    if (*user && *peer && !*job) throw UsageError("--user goes with --peer only for a job");

    using sweep::Options;
    if (*job && !*loss) chosen.loss = Options::kJobLosses;
    if (*job && !*timeout) chosen.timeout = Options::kJobTimeout;
    if (!*job && !*rate && chosen.has_own_lab()) chosen.rate = Options::kOwnLabRates;
    if (*sim && !*duration) chosen.duration = Options::kSimulatedDuration;
    if (*sim && !*repeats && !*budget) chosen.repeats = Options::kSimulatedRepeats;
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
