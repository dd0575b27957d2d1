#pragma once

#include <cstdint>

#include "perf/sim/rivals/model.h"

namespace braid::sim {

/// Both ends of a stream on one path whose receiver keeps only the next packet in order. It reports
/// a gap once, and the sender then starts again from there. If that report or the packet that it
/// asks for is lost too, only the timeout is left.
class GoBackN : public Flow {
 public:
  struct Settings {
    Nanos timeout;
    uint64_t window_bytes;  // Zero for none. One packet may always be sent.
    uint32_t ack_every;
  };

  GoBackN(Model& model, ConnectionId connection, Route route, const Settings& settings);

  /// Queues one part of a message.
  void post(uint64_t message, uint32_t bytes);

 protected:
  enum Kind : uint8_t { kData, kAck, kNak, kFirstOwnKind };

  ~GoBackN() = default;

  bool is_drained() const { return parts_.empty(); }
  void wake() { model_.wake(route_.hosts.from, *this); }
  void tell_receiver(const Header& header) { model_.emit(route_, kControlPriority, *this, header); }
  void tell_sender(const Header& header) {
    model_.emit(route_.reversed(), kControlPriority, *this, header);
  }

  /// Returns the payload that it sent: zero when it has none, or the window is full.
  uint32_t send_next();

  /// Takes the three kinds of packet above.
  void handle(const Header& header);

  Model& model_;

 private:
  struct Part {
    uint64_t message;
    uint64_t first;  // Sequence numbers count packets.
    uint64_t end;
    uint64_t offset;  // In bytes, of its first packet in the stream.
    uint32_t bytes;
  };

  uint64_t offset_of(const Part& part, uint64_t sequence) const {
    return part.offset + (sequence - part.first) * model_.mtu;
  }
  void on_data(const Header& header);
  void on_acknowledged(uint64_t expected);
  void go_back();

  const ConnectionId connection_;
  const Route route_;
  const Settings settings_;

  // The sender.
  Ring<Part> parts_;    // Not yet acknowledged in full.
  size_t current_ = 0;  // The one that holds `next_`, or one before it.
  uint64_t acknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t asked_ = 0;  // After the last packet that asked for an acknowledgment.
  uint64_t never_sent_ = 0;
  uint64_t posted_ = 0;
  uint64_t posted_bytes_ = 0;
  bool timed_out_ = false;  // Why it last went back.
  Timer timer_;

  // The receiver.
  uint64_t expected_ = 0;
  bool gap_reported_ = false;
};

}  // namespace braid::sim
