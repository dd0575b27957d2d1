#pragma once

#include <cstdint>
#include <cstdlib>

#include "braid/congestion.h"
#include "transport/base/list.h"
#include "transport/base/time.h"
#include "transport/flow/tracker.h"

namespace braid {

/// The smoothed round-trip time and its mean deviation (4.5.1).
class RttEstimate {
 public:
  /// `sample` is positive and below 2^31 ns. It gets a weight of 2^-gain_shift.
  void add(Nanos sample, int gain_shift) {
    const auto measured = static_cast<int32_t>(sample.count());
    if (measured_ == 0) {
      smoothed_ = measured;
      deviation_ = measured / 2;
    } else {
      const int32_t error = measured - smoothed_;
      deviation_ += (std::abs(error) - deviation_) >> kDeviationGainShift;
      smoothed_ += error >> gain_shift;
    }
    measured_ = measured;
  }

  bool known() const { return measured_ != 0; }
  Nanos latest() const { return Nanos(measured_); }
  Nanos smoothed() const { return Nanos(smoothed_); }
  Nanos deviation() const { return Nanos(deviation_); }

  /// An acknowledgment that takes longer than this is overdue.
  Nanos overdue_after() const { return smoothed() + 4 * deviation(); }

 private:
  static constexpr int kDeviationGainShift = 2;

  int32_t measured_ = 0;
  int32_t smoothed_ = 0;
  int32_t deviation_ = 0;
};

struct Lane;

/// The transmit context of one flow (7.3.1).
struct TxFlow {
  static constexpr int kMaxReservedWindow = 32;

  TxFlow(uint16_t flow_id, Pool<SentPacket>& pool) : tracker(pool), id(flow_id) {}

  /// Whether the flow may carry new data: AWND > 0, and the receiver can track one more FSN.
  bool is_open() const { return tracker.outstanding() < window && tracker.has_room(); }

  bool is_inactive() const { return window == 0 && tracker.outstanding() == 0 && !is_reserved(); }

  /// Whether the scheduling policy has reserved the flow. Its `window` is then zero.
  bool is_reserved() const { return reserved_window > 0; }

  Tracker tracker;
  RttEstimate rtt;
  uint16_t id;
  uint16_t window = 0;  // FWND. Only the QP's Window changes it.
  uint16_t source_port = 0;
  uint16_t unrequested = 0;     // Packets sent since the last that asked for an acknowledgment.
  uint16_t forced = 0;          // Due packets that may go whatever the window says.
  uint8_t reserved_window = 0;  // A reserved flow's own window, which is no part of QWND.
  uint8_t dscp = 0;
  uint8_t probes = 0;    // Tail probes since the last acknowledgment.
  uint8_t timeouts = 0;  // Timeouts since the last acknowledgment.
  Nanos timed_from{};    // The transmission that `timeout_by` applies to.
  Nanos timeout_by{};    // The latest time for the timeout, while nothing newer has been sent.
  Lane* lane = nullptr;
  Link<TxFlow> open_link{this};
  Link<TxFlow> resend_link{this};

  // Totals, which wrap; and their values when the algorithm last read them.
  braid_cc_events events{};
  braid_cc_events events_read{};
};

}  // namespace braid
