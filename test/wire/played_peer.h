// The test plays a third host on the loopback addresses of its own udp lab.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/os/system.h"
#include "drivers/port/udp/socket.h"
#include "test/support/test_bed.h"
#include "test/support/workload.h"
#include "test/wire/witness.h"

namespace braid::test {

using Packet = std::vector<uint8_t>;

/// Adds the mCRC to a body.
Packet sealed(Packet body);

template <class Decoded>
Packet sealed(const Decoded& packet) {
  return sealed(encode(packet));
}

/// A QP on node 0 whose peer is the test. It has one flow each way.
class Target : public RcQp {
 public:
  static constexpr uint32_t kPeerQp = 0x123456;
  static constexpr uint32_t kMtu = 256;

  Target(const Hca& owner, const ibv_gid& peer);

  /// Through RESET. The first MSN in each direction is `msn`, and the first CSN is zero.
  void start_afresh(uint16_t msn);

  wire::Connection connection() const { return {0, qp->qp_num, kPeerQp}; }

  /// A packet for it, with the next FSN.
  wire::DataPacket packet(wire::Opcode opcode, uint16_t msn);

  /// Acknowledges all up to the FSN.
  wire::Ack ack(uint16_t fsn) const;

  bool has_no_completion() const;

 private:
  ibv_gid peer_;
  uint16_t first_msn_ = 0;
  uint16_t next_fsn_ = 0;
};

/// Every test ends by checking the guard bytes around the region, and that other QPs go on.
class PlayedPeer : public testing::Test {
 protected:
  static constexpr uint32_t kRegionBytes = 128 << 10;

  PlayedPeer();
  void TearDown() override;

  Target target() { return {hca, gid_}; }

  /// Sends the packets to node 0, and returns what it has sent here by the time it is done with
  /// them.
  std::vector<Flight> exchange(const std::vector<Packet>& packets);

  /// The same, for the statuses of the acknowledgments alone.
  std::vector<wire::AckStatus> answers(const std::vector<Packet>& packets);

  /// Waits for the data packet with this FSN.
  Flight await_data(uint16_t fsn);

  void send(const Packet& packet, uint16_t udp_port = wire::kDefaultUdpPort) const;

  /// Packet `posn` of a write of `length` bytes of `source` to the start of the region.
  wire::DataPacket write(Target& to, uint16_t msn, uint32_t length, uint16_t posn = 0);

  Bytes region() const { return memory_.subspan(kRegionBytes, kRegionBytes); }
  ibv_sge piece(uint32_t length) const {
    return {reinterpret_cast<uint64_t>(region().data()), length, region_->rkey};
  }
  testing::AssertionResult nothing_was_placed() const { return same_bytes(memory_, original_); }
  testing::AssertionResult holds_source(uint32_t bytes) const {
    return same_bytes(region().first(bytes), Bytes(source).first(bytes));
  }

  /// Packets that the QP has sent and that nothing has acknowledged.
  uint32_t in_flight(const Target& from) const;

  Lab lab{{"--wire=udp", "--workers=1"}, "profiles: [{name: default, tx_flows: 1}]"};
  Witness witness{lab};
  Hca hca{lab.socket(0)};
  std::vector<uint8_t> source = std::vector<uint8_t>(kRegionBytes);

 private:
  Flight receive() const;
  void synchronise(std::vector<Flight>& answers);

  const ibv_gid gid_;
  const udp::Socket socket_;
  const Target sentinel_{hca, gid_};  // Echoes from its peer are answered at any rate.

  // The daemon maps this memory, so it has made a packet's copies before it answers a later echo.
  // The region begins and ends inside a page, so the daemon's mapping has guard bytes too.
  const SharedMemory file_{"played-peer", size_t{4} * kRegionBytes};
  const MutableBytes memory_{file_.mapping.data() + 2048, size_t{3} * kRegionBytes};
  std::vector<uint8_t> original_;
  Handle<ibv_mr> region_{nullptr, ibv_dereg_mr};  // The middle third.
};

}  // namespace braid::test
