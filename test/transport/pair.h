#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "test/support/test_bed.h"
#include "test/support/workload.h"

namespace braid::test {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::SizeIs;
using wire::AckStatus;
using wire::Opcode;

inline constexpr uint32_t kMtu = TestBed::kDefaultMtu;

/// A data packet as it left its host. Only the size of its payload is kept.
struct Sent : wire::DataPacket {
  explicit Sent(const Flight& flight);

  uint16_t flow;
  uint8_t plane;
  size_t payload_bytes;
  Envelope envelope;
};

/// The specification's own algorithms, whose arithmetic a test may pin.
TestBed::Options baseline(uint32_t flows = 256);

/// A QP on host a, a QP on host b, and a buffer on each. A test either runs the two against each
/// other, or plays one of them itself and sees exactly what the other sends.
class Pair : public TestBed {
 public:
  enum Start : uint8_t { kConnected, kUnconnected };
  static constexpr uint32_t kBufferBytes = 1 << 20;

  Pair() : Pair(Options{}) {}
  explicit Pair(Options pair_options, Start start = kConnected);

  using TestBed::connect;
  void connect() { connect(requester, responder); }

  const Counters& counted_by_a() const { return a.engine.counters(); }
  const Counters& counted_by_b() const { return b.engine.counters(); }
  const Sender& sender() const { return *requester.qp->sender(); }
  const Window& window() const { return sender().window(); }

  /// Posts a write of whole packets from the start of `local` to the start of `remote`.
  void write_packets(uint32_t count);

  /// Keeps large writes queued for that long. Returns the new data packets that a sent meanwhile.
  std::vector<Sent> stream_for(Nanos time);

  /// Whether the first bytes of the two buffers are the same.
  testing::AssertionResult arrived(size_t bytes) const;

  /// Drops the next packet that matches, once.
  void drop_once(std::function<bool(const Flight&)> matches);

  // Playing the requester. Packets take flow 0's FSNs in the order that they are made.
  wire::DataPacket request(Opcode opcode, uint16_t msn);

  /// Packet `posn` of a write from `local` at `offset` to the same offset of `remote`.
  wire::DataPacket write_packet(uint16_t msn, uint32_t offset, uint32_t length, uint16_t posn = 0);

  /// The first `bytes` of `local` as a whole send.
  wire::DataPacket send_packet(uint16_t msn, uint16_t csn, uint32_t bytes);

  /// Hands b one burst, and returns the acknowledgments that it sends.
  std::vector<wire::Ack> offer(const std::vector<wire::DataPacket>& burst, Ecn ecn = Ecn::kEct0);

  // Playing the responder.
  std::vector<Sent> take_data();

  /// Acknowledges the packet and all before it on its flow.
  wire::Ack ack_through(const Sent& packet) const;

  /// Answers `latest`, with the FSNs in `received` beyond a cumulative FSN.
  wire::Ack sack(const Sent& latest, uint16_t cumulative,
                 std::initializer_list<uint16_t> received) const;

  /// A BRNR, HRNR or error NAK for the packet. For a BRNR it is the oldest on its flow.
  wire::Ack nak(const Sent& packet, AckStatus status, Nanos backoff = 0ns) const;

  /// Hands a the acknowledgment, and returns the data that it then sends.
  std::vector<Sent> answer(const wire::Ack& ack);

  /// Moves the clock until a sends data, for at most a second.
  std::vector<Sent> await_data();

  Endpoint& requester;
  Endpoint& responder;
  Buffer& local;
  Buffer& remote;

 private:
  uint16_t next_fsn_ = 0;
  size_t streamed_ = 0;
};

/// One field of each element.
template <class Range, class Member>
auto column(const Range& range, Member member) {
  std::vector<std::decay_t<std::invoke_result_t<Member, decltype(range[0])>>> values;
  values.reserve(range.size());
  for (const auto& each : range) values.push_back(std::invoke(member, each));
  return values;
}

/// The fraction of the elements whose field has that value.
template <class Range, class Member, class Value>
double share(const Range& range, Member member, Value value) {
  return static_cast<double>(std::ranges::count(range, value, member)) /
         static_cast<double>(range.size());
}

inline std::vector<uint16_t> fsns(const std::vector<Sent>& sent) {
  return column(sent, &Sent::fsn);
}
inline std::vector<AckStatus> statuses(const std::vector<wire::Ack>& acks) {
  return column(acks, &wire::Ack::status);
}

}  // namespace braid::test
