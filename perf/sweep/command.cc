#include "perf/sweep/command.h"

#include <algorithm>

#include "drivers/config/units.h"
#include "drivers/os/format.h"
#include "perf/sweep/results/conditions.h"
#include "perf/sweep/results/notes.h"
#include "perf/sweep/results/output.h"
#include "perf/sweep/results/report.h"
#include "perf/sweep/results/table.h"
#include "perf/sweep/rigs/braid_rig.h"
#include "perf/sweep/rigs/job_rig.h"
#include "perf/sweep/rigs/remote.h"
#include "perf/sweep/rigs/sim_rig.h"
#include "perf/sweep/rigs/tcp_rig.h"

namespace braid::sweep {
namespace {

using Document = nlohmann::ordered_json;

constexpr unsigned kPollsPerSignalCheck = 64;

// A failure under faults is a result. It is an error with no loss, reordering or delay to cause it,
// and so is a QP that neither moves nor fails.
bool is_error(const Row& row) {
  if (!row.failure || !row.point.is_braid()) return false;
  return !row.point.has_qp_faults() || row.outcome() == Outcome::kNothingMoved;
}

std::string progress_of(const Point& point, const Sample& sample) {
  if (sample.outcome != Outcome::kMeasured) return name_of(sample.outcome);
  if (!point.is_job()) return format("{:.3g} Gb/s", sample.gbps());
  const std::string time = format_time(sample.elapsed);
  return sample.job_figure ? format("{:g}, in {}", *sample.job_figure, time) : time;
}

class Sweep {
 public:
  explicit Sweep(const Options& options)
      : options_(options),
        method_(options.method()),
        effort_(options.effort()),
        conditions_(options),
        output_(options) {
    for (const Point& point : options.points()) rows_.push_back({point});
  }

  void run() {
    try {
      options_.sim ? simulate_all() : measure_all();
    } catch (const std::exception& error) {
      // Ctrl-C also ends the ends, and whatever fails for that reason is not the cause.
      if (signals_.interrupt(0s)) {
        report("interrupted");
        throw Interrupted();
      }
      notes_.push_back(format("The sweep failed{}{}: {}.", under_way_.empty() ? "" : " at ",
                              under_way_, error.what()));
      report("failed");
      throw;
    }
    // A job that has not once succeeded is more likely to be wrong than to be hurt by the faults.
    const bool job_never_ran =
        rows_.front().point.is_job() &&
        std::ranges::all_of(rows_, [](const Row& row) { return row.failure.has_value(); });
    const auto wrong = job_never_ran ? rows_.begin() : std::ranges::find_if(rows_, is_error);
    report(wrong == rows_.end() ? "complete" : "failed");
    if (wrong == rows_.end()) return;
    throw std::runtime_error(format("{} ({})", wrong->failure->failure, describe(wrong->point)));
  }

 private:
  void measure_all() {
    Cluster cluster(options_, signals_);
    conditions_.daemons = cluster.description();
    for (const Json& daemon : cluster.description()) {
      if (daemon.at("had_faults") != true) continue;
      note(format("The daemon of {} has faults of its own, and the sweep's come on top of them.",
                  daemon.at("name").get<std::string>()));
    }
    if (!options_.job.empty()) {
      JobRig job(options_, cluster, [this](const std::string& text) {
        output_.log(format("==== {} ====\n{}\n", under_way_, text));
      });
      conditions_.initiator = job.launcher();
      return take_turns(job, nullptr);
    }
    BraidRig braid(options_, cluster);
    conditions_.initiator = braid.initiator();
    conditions_.target = braid.target();
    planes_ = braid.initiator().at("device").at("plane_gbps").size();
    const std::unique_ptr<TcpRig> tcp = add_tcp();
    take_turns(braid, tcp.get());
  }

  void simulate_all() {
    const std::vector<Point> points = points_for_others();
    for (const std::string_view rival : SimRig::kRivals) {
      if (!options_.no_tcp || rival != "dctcp") add_rows(rival, points);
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
    Schedule schedule(rows_, effort_, !options_.sim);
    const Nanos began_at = monotonic_now();
    uint64_t seed = uint64_t{options_.seed} << 32;
    while (const auto turn = schedule.next(monotonic_now() - began_at)) {
      const Point& point = rows_[turn->row].point;
      under_way_ = describe(point);
      Sample sample = (point.is_braid() ? braid : *others)
                          .measure({point, method_, ++seed, turn->is_reference});
      const std::string result = progress_of(point, sample);
      schedule.record(std::move(sample));
      output_.save(document("unfinished"));
      fmt::print(stderr, "[round {}, {} s left] {}: {}\n", schedule.round(),
                 schedule.time_left(monotonic_now() - began_at) / 1s, std::exchange(under_way_, {}),
                 result);
    }
    if (!schedule.ran_out_of_time()) return;
    notes_.push_back(format("The budget of {} ended before every interval was tight.",
                            format_time(*effort_.budget)));
  }

  /// Adds TCP's rows, or a note on why not.
  std::unique_ptr<TcpRig> add_tcp() {
    if (options_.no_tcp) return nullptr;
    if (!options_.peer.empty()) {
      note("TCP is left out: it runs only beside the lab, not between two hosts.");
      return nullptr;
    }
    std::vector<Point> points = points_for_others();
    if (std::erase_if(points, std::not_fn(TcpRig::can_match)) > 0) {
      note(format(
          "TCP is left out where there is burst loss, reordering or delay, which nftables cannot "
          "add, and beyond {} QPs.",
          TcpRig::kMaxConnections));
    }
    if (points.empty()) return nullptr;
    std::unique_ptr<TcpRig> tcp;
    try {
      tcp = std::make_unique<TcpRig>(signals_, planes_);
    } catch (const std::runtime_error& error) {
      if (signals_.interrupt(0s)) throw Interrupted();
      note(format("TCP is left out: it needs user namespaces, ip, ethtool and nft ({}).",
                  error.what()));
      return nullptr;
    }
    const auto has_link = [](const Point& point) { return point.rate_gbps > 0; };
    if (std::ranges::any_of(points, has_link) && !tcp->can_limit_rate()) {
      std::erase_if(points, has_link);
      note("TCP is left out where there is a --rate: it needs tc, and the kernel's tbf.");
    }
    for (const char* algorithm : {"cubic", "bbr"}) {
      if (tcp->algorithms().at(algorithm) == true) {
        add_rows(algorithm, points);
      } else {
        note(format("TCP's {} is left out: this kernel has not loaded it.", algorithm));
      }
    }
    return tcp;
  }

  /// Braid's points, without what only Braid has.
  std::vector<Point> points_for_others() const {
    std::vector<Point> points;
    for (const Row& row : rows_) {
      Point point = row.point;
      point.operation = point.profile = "";
      point.flows = 0;
      if (std::ranges::count(points, point) == 0) points.push_back(point);
    }
    return points;
  }

  /// Each row goes after the last one of its link's rate.
  void add_rows(std::string_view transport, const std::vector<Point>& points) {
    for (Point point : points) {
      point.transport = transport;
      const auto last = std::find_if(rows_.rbegin(), rows_.rend(), [&](const Row& row) {
        return row.point.rate_gbps == point.rate_gbps;
      });
      rows_.insert(last.base(), Row{point});
    }
  }

  void note(const std::string& text) {
    fmt::print(stderr, "{}\n", text);
    notes_.push_back(text);
  }

  Document document(const char* status) const {
    Document whole = conditions_.document(status, rows_);
    whole["notes"] = notes_;
    whole["points"] = summarize(rows_, method_, effort_.precision);
    return whole;
  }

  // With nothing finished, earlier results stay even under --overwrite.
  void report(const char* status) {
    if (std::ranges::none_of(rows_, &Row::was_tried)) return;
    std::ranges::move(notes_on_results(rows_, effort_.precision), std::back_inserter(notes_));
    if (!options_.sim) std::ranges::move(notes_on_path(rows_, planes_), std::back_inserter(notes_));
    const Document whole = document(status);
    output_.save(whole);
    fmt::print("{}\n{}", conditions_.heading(rows_), as_table(whole.at("points")));
    if (!notes_.empty()) fmt::print("\n{}\n", fmt::join(notes_, "\n"));
    std::fflush(stdout);
    if (std::ranges::all_of(rows_, [](const Row& row) { return row.samples.empty(); })) return;
    output_.draw();
  }

  const Options& options_;
  const Method method_;
  const Effort effort_;
  const StopSignals signals_;
  Conditions conditions_;
  Output output_;
  std::vector<Row> rows_;
  uint32_t planes_ = 1;  // Of the initiator's device.
  std::vector<std::string> notes_;
  std::string under_way_;  // Describes the point that is being measured, if one is.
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
