// What is measured, and what comes of it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

#include "drivers/port/faults/loss_model.h"
#include "transport/base/time.h"

namespace braid::sweep {

inline constexpr const char* kBraid = "braid";

/// One combination of the swept settings.
struct Point {
  static constexpr uint32_t kMaxQps = 4096;

  bool is_braid() const { return transport == kBraid; }
  bool is_kernel_tcp() const { return transport == "cubic" || transport == "bbr"; }
  bool is_job() const { return is_braid() && size == 0; }
  bool has_qp_faults() const { return loss_percent > 0 || reorder_percent > 0 || delay > 0s; }
  bool has_faults() const { return has_qp_faults() || rate_gbps > 0; }
  bool operator==(const Point&) const = default;

  /// Throws a UsageError for a fault that is outside the limits.
  void validate_faults() const;

  std::string transport = kBraid;  // Or a TCP congestion control, or a simulated rival.
  std::string operation;           // "write", "read" or "send"; empty unless for Braid.
  std::string profile;             // Empty for the daemon's own choice.
  uint32_t flows = 0;              // Zero for as many as the profile allows.
  uint32_t size = 0;               // Of a message. Zero for the user's job, which has its own.
  double loss_percent = 0;
  Burst burst;
  Nanos delay{};  // In each direction.
  double reorder_percent = 0;
  double rate_gbps = 0;  // Of a bottleneck before each port. Zero for none.
  uint32_t qps = 1;      // Or TCP connections.
};

/// How every point is measured.
struct Method {
  static constexpr uint32_t kMaxSize = 64 << 20;
  static constexpr uint32_t kMaxDepth = 4096;
  static constexpr uint64_t kMaxBytesInFlight = 512 << 20;
  static constexpr Nanos kLongestTime = 1h;

  Nanos warm_up() const { return duration / 10; }
  Nanos latency_time() const { return duration / 2; }
  Nanos checking_time() const { return duration / 10; }

  Nanos duration = 100ms;     // Of the goodput measurement.
  Nanos timeout = 15s;        // With no progress for this long, nothing is moving.
  uint32_t depth = 0;         // Zero to choose by the size.
  uint32_t latency_size = 0;  // Zero for the point's size.
  bool shared_memory = false;
};

/// One repeat of one point.
struct Trial {
  /// Messages in flight while goodput is measured.
  uint32_t depth() const;
  uint32_t latency_size() const;

  /// Throws a UsageError for what is outside the limits.
  void validate() const;

  Point point;
  Method method;
  uint64_t seed = 0;  // Of the data and the losses.
  bool goodput_only = false;
};

/// Times, to within half a percent.
struct Histogram {
  void add(Nanos time);
  Histogram& operator+=(const Histogram& other);
  uint64_t samples() const;

  /// In microseconds. Nullopt for fewer than ten samples, or too few for any to lie beyond it.
  std::optional<double> percentile(uint32_t per_mille) const;

  std::map<int, uint64_t> buckets;  // By 100 times the logarithm of the nanoseconds.
};

/// Packets of a whole trial.
struct Counts {
  Counts& operator+=(const Counts& other);

  uint64_t arrived = 0;  // At the faults: data and acknowledgments.
  uint64_t dropped = 0;
  uint64_t bursts = 0;        // Zero where they are not counted.
  uint64_t overflows = 0;     // Dropped as well, by a full delay line.
  uint64_t data_packets = 0;  // Each counted once.
  uint64_t needed_retransmits = 0;
  uint64_t spurious_retransmits = 0;
  uint64_t reordered = 0;
};

/// Daemons' counters, by their names in `braid status`.
using CounterValues = std::map<std::string, uint64_t>;

enum class Outcome { kMeasured, kNothingMoved, kQpFailed, kJobFailed, kTimedOut, kNoFigure };

/// What came of a trial. Unless it was measured, only its counts mean anything.
struct Sample {
  double gbps() const { return 8.0 * bytes / elapsed.count(); }

  /// What is compared between points. More is better.
  double speed() const { return job_speed.value_or(gbps()); }

  /// In percent.
  std::optional<double> share_of_lossless() const {
    return lossless_speed ? std::optional(100 * speed() / *lossless_speed) : std::nullopt;
  }

  uint64_t bytes = 0;
  Nanos elapsed{};
  Histogram latency;
  Counts counts;
  uint64_t verified_bytes = 0;  // Compared in full.
  uint32_t flows_used = 0;
  std::string profile;
  Outcome outcome = Outcome::kMeasured;
  std::string failure;                   // The cause of any other outcome, fit for a terminal.
  std::optional<double> lossless_speed;  // Of the lossless trial just before or after this one.

  // For the user's job.
  std::optional<double> job_speed;
  std::optional<double> job_figure;
  CounterValues counters;  // Those that rose, summed over the daemons.
};

/// Ends a trial, and not the sweep.
struct TrialFailed : std::runtime_error {
  TrialFailed(Outcome how, const std::string& why) : std::runtime_error(why), outcome(how) {}

  Outcome outcome;
};

/// Something to run trials on.
class Rig {
 public:
  virtual ~Rig() = default;

  /// The rig is ready for another trial whatever the outcome. An exception ends the sweep.
  virtual Sample measure(const Trial& trial) = 0;
};

/// Replaces control characters, other than tabs, with escapes such as \x1b. For text from a user,
/// a job or another host, on its way to a terminal or a log.
std::string printable(std::string_view text);

}  // namespace braid::sweep
