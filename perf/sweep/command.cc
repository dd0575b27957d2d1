#include "perf/sweep/command.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <numeric>

#include "drivers/config/units.h"
#include "drivers/os/format.h"
#include "perf/sweep/braid_rig.h"
#include "perf/sweep/output.h"
#include "perf/sweep/remote.h"
#include "perf/sweep/report.h"
#include "perf/sweep/sim_rig.h"
#include "perf/sweep/tcp_rig.h"

namespace braid::sweep {
namespace {

using Document = nlohmann::ordered_json;

constexpr unsigned kPollsPerSignalCheck = 64;

// Each needed retransmission stands for at least one lost packet.
bool lost_more_than_injected(const Row& row) {
  const Counts counts = row.total().counts;
  return row.point.is_braid() && counts.needed_retransmits > counts.dropped + counts.overflows;
}

class Sweep {
 public:
  explicit Sweep(const Options& options)
      : options_(options), method_(options.method()), output_(options) {
    for (const Point& point : options.points()) rows_.push_back({point});
  }

  void run() {
    try {
      measure_all();
    } catch (const std::exception& error) {
      // Ctrl-C also ends the ends, and whatever fails for that reason is not the cause.
      if (signals_.interrupt(0s)) {
        report("interrupted");
        throw Interrupted();
      }
      notes_.push_back(format("The sweep failed{}: {}.", under_way_, error.what()));
      report("failed");
      throw;
    }
    const auto stalled = std::ranges::find_if(
        rows_, [](const Row& row) { return row.stalled && row.point.is_braid(); });
    report(stalled == rows_.end() ? "complete" : "failed");
    if (stalled == rows_.end()) return;
    const Nanos waited = options_.sim ? method_.duration : method_.timeout;
    throw std::runtime_error(
        format("nothing moved for {} at {}", format_time(waited), describe(stalled->point)));
  }

 private:
  void measure_all() {
    if (options_.sim) return simulate_all();
    BraidRig braid(options_, signals_);
    ends_ = braid.describe();
    const std::unique_ptr<TcpRig> tcp = add_tcp();
    take_turns(braid, tcp.get());
  }

  void simulate_all() {
    std::vector<Point> points;
    for (const Row& row : rows_) {
      Point point = row.point;
      point.operation = point.profile = "";
      point.flows = 0;
      if (std::ranges::count(points, point) == 0) points.push_back(point);
    }
    for (const std::string_view rival : SimRig::kRivals) {
      if (options_.no_tcp && rival == "dctcp") continue;
      for (const Point& point : points) rows_.emplace_back(Row{point}).point.transport = rival;
    }
    notes_.emplace_back(
        "Every figure is simulated. The rivals are models, with the parameters `scaled` and a "
        "timeout 2 us above the round trip.");
    SimRig rig([this, polls = 0U]() mutable {
      if (++polls % kPollsPerSignalCheck == 0 && signals_.interrupt(0s)) throw Interrupted();
    });
    take_turns(rig, &rig);
  }

  void take_turns(Rig& braid, Rig* others) {
    // Every point has a turn in each repeat, and the order swings to and fro, so that a drift in
    // the machine's speed falls on all alike.
    std::vector<size_t> order(rows_.size());
    std::iota(order.begin(), order.end(), 0);
    const Nanos began_at = monotonic_now();
    const size_t trials = order.size() * options_.repeats;
    for (size_t done = 0; done < trials; std::ranges::reverse(order)) {
      for (const size_t index : order) {
        Row& row = rows_[index];
        ++done;
        if (row.stalled) continue;
        measure(row.point.is_braid() ? braid : *others, row, uint64_t{options_.seed} << 32 | done);
        output_.save(document("unfinished"));
        fmt::print(
            stderr, "[{}/{}, {} s left] {}: {}\n", done, trials,
            (monotonic_now() - began_at) / done * (trials - done) / 1s, describe(row.point),
            row.stalled ? "nothing moved" : format("{:.3g} Gb/s", row.samples.back().gbps()));
      }
    }
  }

  void measure(Rig& rig, Row& row, uint64_t seed) {
    under_way_ = " at " + describe(row.point);
    try {
      row.samples.push_back(rig.measure({row.point, method_, seed}));
    } catch (const NothingMoved&) {
      row.mark_stalled();
    }
    under_way_.clear();
  }

  /// Adds TCP's rows, or a note on why not.
  std::unique_ptr<TcpRig> add_tcp() {
    if (options_.no_tcp) return nullptr;
    if (!options_.peer.empty()) {
      note("TCP is left out: it runs only beside the lab, not between two hosts.");
      return nullptr;
    }
    const std::vector<Point> points = points_for_tcp();
    if (points.empty()) return nullptr;
    std::unique_ptr<TcpRig> tcp;
    try {
      tcp = std::make_unique<TcpRig>(signals_);
    } catch (const std::runtime_error& error) {
      if (signals_.interrupt(0s)) throw Interrupted();
      note(format("TCP is left out: it needs user namespaces, ip, ethtool and nft ({}).",
                  error.what()));
      return nullptr;
    }
    for (const char* algorithm : {"cubic", "bbr"}) {
      if (tcp->algorithms().at(algorithm) != true) {
        note(format("TCP's {} is left out: this kernel has not loaded it.", algorithm));
        continue;
      }
      for (const Point& point : points) rows_.emplace_back(Row{point}).point.transport = algorithm;
    }
    return tcp;
  }

  std::vector<Point> points_for_tcp() {
    std::vector<Point> points;
    bool left_out = false;
    for (const Row& row : rows_) {
      const Point point{.size = row.point.size, .loss_percent = row.point.loss_percent};
      if (!row.point.burst.is_independent() || row.point.delay > 0s) {
        left_out = true;
      } else if (std::ranges::count(points, point) == 0) {
        points.push_back(point);
      }
    }
    if (left_out)
      note("TCP is left out where there is burst loss or delay, which nftables cannot add.");
    return points;
  }

  void note(const std::string& text) {
    fmt::print(stderr, "{}\n", text);
    notes_.push_back(text);
  }

  Document settings() const {
    const bool in_lab = options_.peer.empty() && !options_.sim;
    const bool has_tcp = rows_.back().point.is_kernel_tcp();
    const std::string wire = options_.wire.empty() ? BRAID_DEFAULT_WIRE : options_.wire;
    return {{"mode", options_.sim ? "sim"
                     : in_lab     ? "lab"
                                  : "peer"},
            {"fabric", options_.sim ? Document(SimRig::kFabric) : Document()},
            {"wire", in_lab ? Document(wire) : Document()},
            {"tcp_wire", has_tcp ? Document(TcpRig::kWire) : Document()},
            {"lab_settings", lab_settings_},
            {"memory", method_.shared_memory ? "shared" : "ordinary"},
            {"repeats", options_.repeats},
            {"goodput_seconds", method_.duration / 1.0s},
            {"warm_up_seconds", method_.warm_up() / 1.0s},
            {"latency_seconds", method_.latency_time() / 1.0s},
            {"timeout_seconds", method_.timeout / 1.0s},
            {"seed", options_.seed}};
  }

  Document document(const char* status) const {
    return {{"format", "braid-sweep"},
            {"version", kFormatVersion},
            {"simulated", options_.sim},
            {"status", status},
            {"started", format("{:%FT%TZ}", fmt::gmtime(started_))},
            {"machine", ends_.at("initiator").at("machine")},
            {"device", ends_.at("initiator").at("device")},
            {"target", ends_.at("target")},
            {"settings", settings()},
            {"notes", notes_},
            {"points", summarize(rows_, method_)}};
  }

  // With nothing finished, earlier results stay even under --overwrite.
  void report(const char* status) {
    const Document points = summarize(rows_, method_);
    if (points.empty()) return;
    if (!options_.sim && std::ranges::any_of(rows_, lost_more_than_injected)) {
      notes_.emplace_back(
          "The path lost packets of its own: more were resent of need than were dropped here.");
    }
    output_.save(document(status));
    fmt::print("{}\n{}", heading(), as_table(points));
    if (!notes_.empty()) fmt::print("\n{}\n", fmt::join(notes_, "\n"));
    std::fflush(stdout);
    if (std::ranges::all_of(rows_, [](const Row& row) { return row.samples.empty(); })) return;
    output_.draw();
  }

  std::string heading() const {
    const Document chosen = settings();
    const Trial first{rows_.front().point, method_};
    const bool one_size = std::ranges::all_of(
        rows_, [&](const Row& row) { return row.point.size == first.point.size; });
    std::string text = "Braid to " + options_.peer;
    if (options_.sim) {
      text = format("SIMULATED: two hosts, {}", SimRig::kFabric);
    } else if (options_.peer.empty()) {
      text = format("Braid in a lab on the {} wire", chosen.at("wire").get<std::string>());
    }
    if (!chosen.at("tcp_wire").is_null()) text += format("; TCP on {}", TcpRig::kWire);
    text += format(". Repeats: {} of {}.\n", options_.repeats, format_time(method_.duration));
    if (!one_size) return text;
    return text + format("Goodput of {} messages; latency of {} ones, from post to completion.\n",
                         format_size(first.point.size), format_size(first.latency_size()));
  }

  const Options& options_;
  const Method method_;
  const std::time_t started_ = std::time(nullptr);
  const Document lab_settings_ =
      options_.settings.empty() ? Document() : Document(read_file(options_.settings));
  const StopSignals signals_;
  Output output_;
  std::vector<Row> rows_;
  Json ends_{{"initiator", {{"machine", nullptr}, {"device", nullptr}}}, {"target", nullptr}};
  std::vector<std::string> notes_;
  std::string under_way_;
};

}  // namespace

void run_command(const Options& options) {
  if (!options.plot.empty()) {
    draw_results(options);
  } else if (!options.server.empty()) {
    serve(options);
  } else {
    Sweep(options).run();
  }
}

}  // namespace braid::sweep
