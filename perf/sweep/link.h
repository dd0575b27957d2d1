// How `braid sweep` directs the two ends of a measurement: a line of JSON for each request, and one
// for its reply. The initiator takes the times, and the target follows.
//
//   hello {version}         the machine, the device and the user
//   open {trial, target}    the address for the other end to `join`
//   join {address}
//   serve {size}            the target does its part until the next request; there is no reply
//   stream, ping, round     the initiator's phases: {first, end} of their messages, and their times
//   check {first, end}      compares what has landed here
//   close                   the counts
//   hold {point}, read      those of `Daemon`, on the end's own daemon
//   bye                     there is no reply
//
// The end that runs the user's job takes only hello, bye and:
//
//   run {timeout, pattern}  a JobRun
//
// A reply may instead be {failed, why}, which ends the trial, or {error, usage}, after which that
// end is gone.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "drivers/os/bare/fd.h"
#include "perf/sweep/trial.h"

template <>
struct nlohmann::adl_serializer<braid::Nanos> {
  template <class Json>
  static void to_json(Json& json, braid::Nanos time) {
    json = time.count();
  }
  template <class Json>
  static void from_json(const Json& json, braid::Nanos& time) {
    time = braid::Nanos(json.template get<int64_t>());
  }
};

namespace braid {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Burst, time, packets)
}  // namespace braid

namespace braid::sweep {

using Json = nlohmann::json;

inline constexpr int kLinkVersion = 3;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Point, transport, operation, profile, flows, size, loss_percent,
                                   burst, delay, reorder_percent, rate_gbps, qps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Method, duration, timeout, depth, latency_size, shared_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, point, method, seed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Histogram, buckets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counts, arrived, dropped, bursts, overflows, data_packets,
                                   needed_retransmits, spurious_retransmits, reordered)

/// One run of the user's job.
struct JobRun {
  static constexpr size_t kMaxOutputBytes = 64 << 10;
  static constexpr int kTimedOut = -1;

  /// How long its processes have from SIGTERM until SIGKILL, so that a launcher can end its ranks.
  static constexpr Nanos kGrace = 3s;

  int status = kTimedOut;  // Or as a shell gives it.
  Nanos elapsed{};
  double figure = -1;  // Negative if the pattern found none.
  std::string output;  // The end of it.
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobRun, status, elapsed, figure, output)

/// Messages over a stream socket.
class Link {
 public:
  static constexpr size_t kMaxMessageBytes = 1 << 20;

  /// Ready-made, for a destructor to send.
  static constexpr std::string_view kFarewell = "{\"do\":\"bye\"}\n";

  explicit Link(Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }

  /// If the other side has gone, the next `receive` tells.
  void send(const Json& message);

  /// Whether a message has begun to arrive, or the other side has gone.
  bool has_input(Nanos wait = 0s) const;

  /// Nullopt when the other side has gone. Throws for what is not a message, and when the time
  /// passes.
  std::optional<Json> receive(Nanos limit);

 private:
  Fd socket_;
  std::string unread_;
};

}  // namespace braid::sweep
