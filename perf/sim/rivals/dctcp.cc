// DCTCP: one ordered byte stream for each connection, with selective acknowledgments, and a window
// that is cut in proportion to the bytes that were marked.

#include <algorithm>
#include <deque>
#include <map>

#include "perf/sim/rivals/model.h"

namespace braid::sim {
namespace {

// TCP with timestamps, in place of UDP.
constexpr uint32_t kOverheadBytes = kFramingBytes - 8 + 32;

constexpr uint64_t kDuplicateThreshold = 3;
constexpr uint64_t kSackedSegments = 64;
constexpr int kMaxBackoff = 6;

// Segments keep their bounds when they are sent again, so they are numbered in place of bytes.
//   Data: `sequence`, the `limit` of its bytes in the stream, and the `serial` of this sending.
//   Ack:  `sequence` and `serial` echoed, the first missing segment as `limit`, and in `bits` those
//         that have arrived, from `sequence` downwards. `flags` echoes the mark.
enum Kind : uint8_t { kData, kAck };

class Stream final : public Flow {
 public:
  Stream(Model& model, ConnectionId connection, Route route, const DctcpParameters& parameters)
      : model_(model),
        connection_(connection),
        route_(route),
        parameters_(parameters),
        window_(static_cast<double>(parameters.initial_window) * model.mtu),
        timer_(model.events, [this] { on_timeout(); }) {}

  uint32_t window_packets() const { return static_cast<uint32_t>(window_ / model_.mtu); }

  void write(uint32_t bytes) {
    written_ += bytes;
    message_ends_.push_back(written_);
    model_.wake(route_.hosts.from, *this);
  }

 private:
  enum class State : uint8_t { kInFlight, kLost, kArrived };

  struct Segment {
    uint64_t end;
    uint32_t bytes;
    State state;
  };

  struct Sending {
    uint64_t sequence;
    Nanos at;
  };

  uint64_t next_sequence() const { return acknowledged_ + segments_.size(); }
  uint64_t next_serial() const { return first_serial_ + sendings_.size(); }
  bool is_in(State state, uint64_t sequence) const {
    return sequence >= acknowledged_ && segments_[sequence - acknowledged_].state == state;
  }
  bool window_is_full() const { return static_cast<double>(in_flight_ + model_.mtu) > window_; }

  bool transmit() override {
    while (!lost_.empty() && !is_in(State::kLost, lost_.front())) lost_.pop_front();
    if (lost_.empty() && sent_ == written_) return false;
    if (window_is_full()) {
      limited_until_ = next_serial();
      return false;
    }
    uint64_t sequence = next_sequence();
    if (lost_.empty()) {
      const uint32_t bytes = std::min<uint64_t>(model_.mtu, written_ - sent_);
      segments_.push_back({sent_ += bytes, bytes, State::kInFlight});
    } else {
      sequence = lost_.pop_front();
      ++model_.counted.retransmits;
      if (sequence < timed_out_below_) ++model_.counted.timeout_retransmits;
    }
    Segment& segment = segments_[sequence - acknowledged_];
    segment.state = State::kInFlight;
    in_flight_ += segment.bytes;
    model_.emit(route_, kDataPriority, *this,
                {.kind = kData,
                 .payload_bytes = segment.bytes,
                 .sequence = sequence,
                 .limit = segment.end,
                 .serial = next_serial()});
    sendings_.push_back({sequence, model_.now()});
    if (!timer_.is_set()) restart_timer();
    return true;
  }

  void receive(const Header& header, bool marked) override {
    header.kind == kData ? on_data(header, marked) : on_ack(header);
  }

  void on_data(const Header& header, bool marked) {
    if (header.sequence < expected_ || early_.contains(header.sequence)) {
      ++model_.counted.spurious_retransmits;
    } else {
      model_.count_delivered(connection_, header.payload_bytes);
      if (header.sequence == expected_) {
        ++expected_;
        readable_ = header.limit;
      } else {
        early_.emplace(header.sequence, header.limit);
      }
    }
    for (; !early_.empty() && early_.begin()->first == expected_; ++expected_) {
      readable_ = early_.begin()->second;
      early_.erase(early_.begin());
    }
    uint64_t bits = 0;
    for (auto each = std::make_reverse_iterator(early_.upper_bound(header.sequence));
         each != early_.rend() && header.sequence - each->first < kSackedSegments; ++each) {
      bits |= uint64_t{1} << (header.sequence - each->first);
    }
    model_.emit(route_.reversed(), kControlPriority, *this,
                {.kind = kAck,
                 .flags = marked,
                 .sequence = header.sequence,
                 .limit = expected_,
                 .serial = header.serial,
                 .bits = bits});
    while (arrived_ - completed_ < message_ends_.size() &&
           message_ends_[arrived_ - completed_] <= readable_) {
      model_.part_arrived(connection_, arrived_++);
    }
  }

  // Returns the bytes that this is news about.
  uint32_t settle(uint64_t sequence) {
    if (sequence < acknowledged_ || is_in(State::kArrived, sequence)) return 0;
    Segment& segment = segments_[sequence - acknowledged_];
    if (std::exchange(segment.state, State::kArrived) == State::kInFlight)
      in_flight_ -= segment.bytes;
    return segment.bytes;
  }

  void on_ack(const Header& header) {
    uint64_t bytes = 0;
    for (uint64_t bits = header.bits; bits != 0; bits &= bits - 1) {
      bytes += settle(header.sequence - std::countr_zero(bits));
    }
    uint64_t acknowledged_bytes = 0;
    for (; acknowledged_ < header.limit; ++acknowledged_) {
      bytes += settle(acknowledged_);
      acknowledged_bytes = segments_.pop_front().end;
    }
    if (header.serial >= first_serial_)
      measure(model_.now() - sendings_[header.serial - first_serial_].at);
    // Loss goes by the order of sending, as in RACK, so a lost retransmission is found too.
    const bool lost = header.serial >= kDuplicateThreshold &&
                      give_up_before(header.serial - kDuplicateThreshold + 1);
    adjust_window(header, static_cast<double>(bytes), lost);
    if (bytes > 0) {
      backoff_ = 0;
      segments_.empty() ? timer_.cancel() : restart_timer();
    }
    while (!message_ends_.empty() && message_ends_.front() <= acknowledged_bytes) {
      message_ends_.pop_front();
      model_.part_completed(connection_, completed_++);
    }
    if (!lost_.empty() || sent_ < written_) model_.wake(route_.hosts.from, *this);
  }

  bool give_up_before(uint64_t serial) {
    const size_t before = lost_.size();
    for (; first_serial_ < serial; ++first_serial_) {
      const uint64_t sequence = sendings_.pop_front().sequence;
      if (!is_in(State::kInFlight, sequence)) continue;
      Segment& segment = segments_[sequence - acknowledged_];
      segment.state = State::kLost;
      in_flight_ -= segment.bytes;
      lost_.push_back(sequence);
    }
    return lost_.size() > before;
  }

  void adjust_window(const Header& ack, double bytes, bool lost) {
    const bool marked = ack.flags != 0;
    round_bytes_ += bytes;
    if (marked) round_marked_bytes_ += bytes;
    if (ack.serial >= round_ends_at_ && round_bytes_ > 0) {
      alpha_ += parameters_.gain * (round_marked_bytes_ / round_bytes_ - alpha_);
      round_bytes_ = round_marked_bytes_ = 0;
      round_ends_at_ = next_serial();
    }
    if (ack.serial < recovered_at_) return;
    if (lost || marked) {
      window_ = threshold_ = std::max(window_ * (1 - (lost ? 1 : alpha_) / 2), 2.0 * model_.mtu);
      recovered_at_ = next_serial();
    } else if (ack.serial < limited_until_) {
      window_ += window_ < threshold_ ? bytes : bytes * model_.mtu / window_;
    }
  }

  void measure(Nanos rtt) {
    if (smoothed_rtt_ == 0ns) {
      smoothed_rtt_ = rtt;
      rtt_deviation_ = rtt / 2;
    }
    rtt_deviation_ += (std::chrono::abs(rtt - smoothed_rtt_) - rtt_deviation_) / 4;
    smoothed_rtt_ += (rtt - smoothed_rtt_) / 8;
  }

  void restart_timer() {
    timer_.set_after(std::max(parameters_.min_rto, smoothed_rtt_ + 4 * rtt_deviation_) *
                     (1 << backoff_));
  }

  void on_timeout() {
    if (backoff_ == 0) threshold_ = std::max(window_ / 2, 2.0 * model_.mtu);
    backoff_ = std::min(backoff_ + 1, kMaxBackoff);
    window_ = model_.mtu;
    give_up_before(next_serial());
    recovered_at_ = next_serial();
    timed_out_below_ = next_sequence();
    model_.wake(route_.hosts.from, *this);
  }

  Model& model_;
  const ConnectionId connection_;
  const Route route_;
  const DctcpParameters& parameters_;

  // Where the messages from `completed_` on end in the stream. The receiver reads their lengths.
  Ring<uint64_t> message_ends_;
  uint64_t completed_ = 0;
  uint64_t arrived_ = 0;

  // The sender's stream.
  uint64_t written_ = 0;
  uint64_t sent_ = 0;
  uint64_t in_flight_ = 0;
  uint64_t acknowledged_ = 0;  // The number of the first in `segments_`.
  Ring<Segment> segments_;
  uint64_t first_serial_ = 0;  // The same for `sendings_`.
  Ring<Sending> sendings_;
  Ring<uint64_t> lost_;
  uint64_t timed_out_below_ = 0;

  // Its window, in bytes.
  double window_;
  double threshold_ = 1e18;
  double alpha_ = 1;
  double round_bytes_ = 0;
  double round_marked_bytes_ = 0;
  uint64_t round_ends_at_ = 0;  // Serials, like the next two.
  uint64_t recovered_at_ = 0;   // The window is cut once for what was sent before this.
  uint64_t limited_until_ = 0;  // It grows only for what was sent while it was the limit.
  Nanos smoothed_rtt_{};
  Nanos rtt_deviation_{};
  int backoff_ = 0;
  Timer timer_;

  // The receiver.
  uint64_t expected_ = 0;
  uint64_t readable_ = 0;
  std::map<uint64_t, uint64_t> early_;  // Segments beyond a gap, and where each ends.
};

class Dctcp final : public Model {
 public:
  Dctcp(const Scenario& scenario, Fabric& fabric, Application& application)
      : Model(scenario, fabric, application, kOverheadBytes, kOverheadBytes),
        parameters_(scenario.transport.dctcp) {}

  void connect(Pair hosts) override {
    streams_.emplace_back(*this, add_connection(), new_route(hosts), parameters_);
  }

  void send(ConnectionId connection, uint32_t bytes) override {
    add_message(connection, 1);
    streams_[connection].write(bytes);
  }

  uint32_t window(ConnectionId connection) const override {
    return streams_[connection].window_packets();
  }

 private:
  const DctcpParameters& parameters_;
  std::deque<Stream> streams_;
};

}  // namespace

std::unique_ptr<Transport> make_dctcp(const Scenario& scenario, Fabric& fabric,
                                      Application& application) {
  return std::make_unique<Dctcp>(scenario, fabric, application);
}

}  // namespace braid::sim
