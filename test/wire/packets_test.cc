// What a real daemon does with packets that no correct peer sends. Section numbers are the
// specification's.

#include <algorithm>
#include <csignal>
#include <map>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/wire/played_peer.h"

namespace braid::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using wire::AckStatus;
using wire::Opcode;

using BadPackets = PlayedPeer;

constexpr uint32_t kMtu = Target::kMtu;

// Table 8.1: every opcode that is defined, and the bytes of its headers.
const std::map<uint8_t, size_t> kHeaderBytes{
    {0xc0, 32}, {0xc1, 36}, {0xc2, 52}, {0xc3, 36}, {0xc4, 32}, {0xc6, 48},
    {0xc7, 48}, {0xcc, 48}, {0xcd, 52}, {0xcf, 32}, {0xd0, 20}, {0xd1, 32},
    {0xd2, 40}, {0xd4, 60}, {0xd5, 60}, {0xde, 40}, {0xdf, 28}};

constexpr size_t kFlagsAt = 17;

/// Zeros after a base header that the target accepts.
Packet body_for(const Target& to, uint8_t opcode, size_t size) {
  Packet body(sizeof(wire::BaseHeader));
  store(body.data(), wire::BaseHeader{Opcode{opcode}, 0, 0, to.qp->qp_num, Target::kPeerQp});
  body.resize(size);
  return body;
}

Counts one_failure(const char* nak) { return {{nak, 1}, {"queue_failures", 1}}; }

TEST_F(BadPackets, TruncatedHeadersOfEveryOpcodeAndLengthAreDropped) {
  Target to = target();
  std::vector<Packet> packets{{}, {0xc6}, {0xc6, 0}, {0xc6, 0, 0}};
  for (const auto& [opcode, header_bytes] : kHeaderBytes) {
    for (size_t size = 0; size < header_bytes; ++size) {
      packets.push_back(sealed(body_for(to, opcode, size)));
    }
  }
  EXPECT_THAT(exchange(packets), IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_too_short", packets.size()}}));
  EXPECT_TRUE(nothing_was_placed());

  EXPECT_THAT(answers({sealed(write(to, 0, 64))}), ElementsAre(AckStatus::kInOrder));
  EXPECT_TRUE(holds_source(64));
}

TEST_F(BadPackets, AWriteWithATruncatedPayloadIsAnInvalidRequest) {
  Target to = target();
  for (uint32_t size = 0; size < kMtu; ++size) {
    wire::DataPacket packet = write(to, 0, kMtu);
    packet.payload = packet.payload.first(size);
    ASSERT_THAT(answers({sealed(packet)}), ElementsAre(AckStatus::kInvalidRequest)) << size;
    to.start_afresh(0);
  }
  EXPECT_EQ(witness.counted(),
            (Counts{{"tx_nak_invalid_request", kMtu}, {"queue_failures", kMtu}}));
  EXPECT_TRUE(nothing_was_placed());
}

TEST_F(BadPackets, WrongVersionsTransportsAndCrcsAreDropped) {
  Target to = target();
  const Packet good = encode(write(to, 0, 64));
  const auto with = [&](size_t at, uint8_t value) {
    Packet body = good;
    body[at] = value;
    return sealed(body);
  };
  std::vector<Packet> packets;
  for (int version = 1; version < 16; ++version) packets.push_back(with(2, version << 4));
  for (int opcode = 0; opcode < 256; ++opcode) {
    if (opcode >> 5 != 6) packets.push_back(with(0, opcode));
  }
  const Packet whole = sealed(good);
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    packets.emplace_back(whole)[bit / 8] ^= 1 << bit % 8;
  }
  for (size_t size = 16; size < whole.size(); ++size) packets.emplace_back(whole).resize(size);

  EXPECT_THAT(exchange(packets), IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_wrong_version", 15},
                                       {"rx_foreign_transport", 224},
                                       {"rx_bad_mcrc", 9 * whole.size() - 16}}));
  EXPECT_TRUE(nothing_was_placed());
}

TEST_F(BadPackets, AReservedOpcodeFailsOnlyAQpWhosePeerSentIt) {  // 5.5.2
  Target to = target();
  for (uint8_t opcode = 0xc0; opcode < 0xe0; ++opcode) {
    if (kHeaderBytes.contains(opcode)) continue;
    Packet body = body_for(to, opcode, sizeof(wire::BaseHeader));
    const Packet from_peer = sealed(body);
    ++body.back();
    EXPECT_THAT(exchange({sealed(body)}), IsEmpty());
    EXPECT_EQ(to.state(), IBV_QPS_RTS);
    EXPECT_THAT(answers({from_peer}), ElementsAre(AckStatus::kInvalidRequest));
    EXPECT_EQ(to.state(), IBV_QPS_ERR);
    to.start_afresh(0);
  }
  EXPECT_EQ(witness.counted(), (Counts{{"rx_unknown_opcode", 30},
                                       {"rx_source_qp_mismatch", 15},
                                       {"tx_nak_invalid_request", 15},
                                       {"queue_failures", 15}}));
}

TEST_F(BadPackets, APadCountBeyondThePayloadIsDropped) {
  Target to = target();
  to.receive(piece(64));
  std::vector<Packet> packets;
  for (const auto& [opcode, header_bytes] : kHeaderBytes) {
    if (opcode == 0xd0 || opcode == 0xd1 || opcode == 0xdf) continue;  // They have no data header.
    for (uint8_t padding = 1; padding < 16; ++padding) {
      for (size_t payload_bytes = 0; payload_bytes < padding; ++payload_bytes) {
        Packet body = body_for(to, opcode, header_bytes + payload_bytes);
        body[kFlagsAt] = padding;
        packets.push_back(sealed(body));
      }
    }
  }
  EXPECT_THAT(exchange(packets), IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_too_short", packets.size()}}));
  EXPECT_TRUE(to.has_no_completion());

  Packet eaten = encode(write(to, 0, 64));
  eaten[kFlagsAt] |= 1;
  EXPECT_THAT(answers({sealed(eaten)}), ElementsAre(AckStatus::kInvalidRequest));
  EXPECT_TRUE(nothing_was_placed());
}

TEST_F(BadPackets, OffsetsAndLengthsThatOverflowTouchNothing) {
  const uint64_t start = piece(0).addr;
  const uint64_t end = start + kRegionBytes;
  struct Case {
    Opcode opcode;
    uint64_t address;
    uint32_t length;
    uint16_t posn;
    uint32_t payload_bytes;
    AckStatus nak;
  };
  using enum Opcode;
  constexpr AckStatus kAccess = AckStatus::kAccessError;
  constexpr AckStatus kInvalid = AckStatus::kInvalidRequest;
  const std::vector<Case> cases{
      {kWrite, start - 1, 8, 0, 8, kAccess},
      {kWrite, end - 7, 8, 0, 8, kAccess},
      {kWrite, start, kRegionBytes + 1, 0, kMtu, kAccess},
      {kWrite, UINT64_MAX - 3, 8, 0, 8, kAccess},
      {kWrite, start + (uint64_t{1} << 32), 8, 0, 8, kAccess},
      {kWrite, start, UINT32_MAX, 0, kMtu, kInvalid},
      {kWrite, end - kMtu, kMtu, 1, kMtu, kInvalid},
      {kWrite, start, kRegionBytes, UINT16_MAX, kMtu, kInvalid},
      {kWrite, end - 8, 8, 0, 12, kInvalid},
      {kWrite, end - 2 * kMtu, 2 * kMtu, 1, 60'000, kInvalid},
      {kWriteImmediateLast, end, 0, 0, 8, kInvalid},
      {kRead, start - 1, 8, 0, 0, kAccess},
      {kRead, end - 7, 8, 0, 0, kAccess},
      {kRead, UINT64_MAX - 3, 8, 0, 0, kAccess},
      {kRead, start, UINT32_MAX, 0, 0, kInvalid},
      {kRead, end - kMtu, kMtu, 1, 0, kInvalid},
      {kFetchAdd, start - 8, 0, 0, 0, kAccess},
      {kFetchAdd, end, 0, 0, 0, kAccess},
      {kCompareSwap, UINT64_MAX - 7, 0, 0, 0, kAccess},
      {kCompareSwap, end - 4, 0, 0, 0, kInvalid},
      {kSendLast, 0, 0, 1, 8, kInvalid},
      {kSendLast, 0, 0, UINT16_MAX, 8, kInvalid},
      {kSend, 0, 0, 0, 60'000, kInvalid},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(&each - cases.data());
    Target to = target();
    to.receive({end - kMtu, kMtu, piece(0).lkey});
    wire::DataPacket packet = to.packet(each.opcode, 0);
    packet.rkey = piece(0).lkey;
    packet.address = each.address;
    packet.length = each.length;
    packet.posn = each.posn;
    packet.operand = 1;
    packet.payload = Bytes(source).first(each.payload_bytes);

    const std::vector<Flight> replies = exchange({sealed(packet)});
    ASSERT_EQ(replies.size(), 1) << "a NAK, and no response";
    EXPECT_EQ(replies[0].ack().value().status, each.nak);
    EXPECT_EQ(witness.counted(),
              one_failure(each.nak == kAccess ? "tx_nak_access_error" : "tx_nak_invalid_request"));
    EXPECT_NE(to.next_receive().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(nothing_was_placed());
  }
}

TEST_F(BadPackets, UnasThatGoRoundTheFsnSpaceInOneBurstHarmNothing) {
  Target to = target();
  const pid_t daemon = lab.pid(0);
  ASSERT_EQ(kill(daemon, SIGSTOP), 0);
  EXPECT_TRUE(eventually([&] {
    return read_file(format("/proc/{}/stat", daemon)).find(") T ") != std::string::npos;
  }));
  for (uint16_t msn = 0; msn < 60; ++msn) {
    wire::DataPacket packet = write(to, msn, 64);
    packet.fsn = packet.una = 1000 * msn;
    send(sealed(packet));
  }
  ASSERT_EQ(kill(daemon, SIGCONT), 0);
  EXPECT_THAT(answers({}), testing::AllOf(testing::Not(IsEmpty()), Each(AckStatus::kInOrder)));
  EXPECT_TRUE(holds_source(64));
}

TEST_F(BadPackets, ASendWithoutSendLastEndsWhenItFillsItsReceive) {  // 8.8.3
  Target to = target();
  to.receive(piece(2 * kMtu));
  for (const uint16_t posn : {0, 1}) {
    wire::DataPacket packet = write(to, 0, 2 * kMtu, posn);
    packet.opcode = Opcode::kSend;
    exchange({sealed(packet)});
  }
  const ibv_wc completion = to.next_receive();
  EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
  EXPECT_EQ(completion.byte_len, 2 * kMtu);
  EXPECT_TRUE(holds_source(2 * kMtu));
}

TEST_F(BadPackets, OnePosnUnderTwoFsnsLeavesNoHole) {
  constexpr uint32_t kBytes = 3 * kMtu;
  const std::vector<std::pair<Opcode, Opcode>> kinds{
      {Opcode::kSend, Opcode::kSendLast},
      {Opcode::kWriteImmediate, Opcode::kWriteImmediateLast},
      {Opcode::kReadResponse, Opcode::kReadResponse}};
  for (const std::pair<Opcode, Opcode>& kind : kinds) {
    SCOPED_TRACE(static_cast<int>(kind.first));
    fill_random(source, static_cast<int>(kind.first));
    Target to = target();
    const bool reads = kind.first == Opcode::kReadResponse;
    if (reads) {
      to.post(IBV_WR_RDMA_READ, piece(kBytes));
      await_data(0);
      exchange({sealed(to.ack(0))});
    } else {
      to.receive(piece(kBytes));
    }
    const auto part = [&](uint16_t posn, size_t shift = 0) {
      wire::DataPacket packet = write(to, 0, kBytes, posn);
      packet.opcode = posn == 2 ? kind.second : kind.first;
      packet.payload = {packet.payload.data() + shift, kMtu};
      return sealed(packet);
    };
    witness.counted();

    EXPECT_THAT(answers({part(0), part(2), part(0, 1), part(2, 1)}), Each(AckStatus::kInOrder));
    EXPECT_TRUE(to.has_no_completion());
    EXPECT_EQ(witness.counted(), (Counts{{"rx_data_packets", 4}, {"rx_repeated_posns", 2}}));

    exchange({part(1)});
    EXPECT_EQ((reads ? to.next_send() : to.next_receive()).status, IBV_WC_SUCCESS);
    EXPECT_TRUE(holds_source(kBytes)) << "the first of each is kept";
  }
}

TEST_F(BadPackets, AResponseThatFitsNoRequestIsDroppedUnacknowledged) {  // 5.4
  Target to = target();
  uint16_t fsn = 0;
  for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE}) {
    to.post(opcode, piece(8));
    await_data(fsn);
    exchange({sealed(to.ack(fsn++))});
  }
  const auto response = [&](Opcode opcode, uint16_t msn, size_t bytes, uint16_t posn = 0) {
    wire::DataPacket packet = to.packet(opcode, msn);
    packet.fsn = 0;
    packet.posn = posn;
    packet.retransmission = true;
    packet.payload = Bytes(source).first(bytes);
    return sealed(packet);
  };
  constexpr Opcode kRead = Opcode::kReadResponse;
  constexpr Opcode kAtomic = Opcode::kAtomicResponse;
  const std::vector<Packet> packets{response(kAtomic, 0, 0),   // For the read: the wrong kind,
                                    response(kRead, 0, 4),     // too short,
                                    response(kRead, 0, 12),    // too long,
                                    response(kRead, 0, 8, 1),  // and beyond its end.
                                    response(kRead, 1, 8),     // For the atomic: the wrong kind,
                                    response(kRead, 1, 0),     // also as for memory that has gone,
                                    response(kAtomic, 1, 0, 1),     // and a second packet.
                                    response(kRead, 2, 8),          // For the write,
                                    response(kAtomic, 2, 0),        // of either kind.
                                    response(kRead, 3, 8),          // For nothing yet,
                                    response(kAtomic, 0xffff, 0)};  // and nothing any more.
  witness.counted();
  EXPECT_THAT(answers(packets), IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_unmatched_responses", packets.size()}}));
  EXPECT_TRUE(nothing_was_placed());
  EXPECT_TRUE(to.has_no_completion());

  wire::DataPacket found = to.packet(kAtomic, 1);
  found.fsn = 1;
  found.operand = load<uint64_t>(source.data());
  exchange({response(kRead, 0, 8), sealed(found)});
  for (int left = 3; left > 0; --left) EXPECT_EQ(to.next_send().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(holds_source(8));
}

TEST_F(BadPackets, AcknowledgmentsOfWhatWasNeverSentAreDropped) {  // 4.2.3
  Target to = target();
  to.post(IBV_WR_RDMA_WRITE, piece(2 * kMtu));
  await_data(1);
  std::vector<wire::Ack> acks{to.ack(2), to.ack(30'000), to.ack(0xffff), to.ack(60'000)};
  const auto changed = [&]() -> wire::Ack& { return acks.emplace_back(to.ack(1)); };
  changed().max_fsn = 2;
  changed().connection.flow = 4095;
  changed().max_fsn = 0;
  changed().cdmsn = 1;
  ++changed().connection.source_qp;
  for (const AckStatus nak : {AckStatus::kHrnr, AckStatus::kBrnr, AckStatus::kAccessError}) {
    acks.emplace_back(to.ack(2)).status = nak;
  }
  std::vector<Packet> packets(acks.size());
  std::ranges::transform(acks, packets.begin(), sealed<wire::Ack>);

  EXPECT_THAT(answers(packets), IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_acks_unsent_fsn", 7},
                                       {"rx_acks_stale", 2},
                                       {"rx_acks_inverted", 1},
                                       {"rx_acks_unsent_msn", 1},
                                       {"rx_source_qp_mismatch", 1}}));
  EXPECT_EQ(in_flight(to), 2);
  EXPECT_TRUE(to.has_no_completion());
  exchange({sealed(to.ack(1))});
  EXPECT_EQ(to.next_send().status, IBV_WC_SUCCESS);
}

TEST_F(BadPackets, AShortBitVectorAcknowledgesOnlyItsWholeWords) {  // 8.5
  constexpr uint16_t kPackets = 40;
  Target to = target();
  to.post(IBV_WR_RDMA_WRITE, piece(kPackets * kMtu));
  await_data(kPackets - 1);
  const auto cut = [&](AckStatus status, size_t vector_bytes) {
    wire::Ack ack = to.ack(0xffff);
    ack.status = status;
    ack.max_fsn = kPackets - 1;
    for (int bit = 1; bit < wire::BitVector::kBits; ++bit) ack.received.set(bit);
    Packet body = encode(ack);
    body.resize(kHeaderBytes.at(0xd1) + vector_bytes);
    return sealed(body);
  };
  for (size_t bytes = 0; bytes < wire::kBitVectorBytes; ++bytes) {
    exchange({cut(AckStatus::kBrnr, bytes), cut(AckStatus::kSelective, bytes % 4)});
  }
  EXPECT_EQ(in_flight(to), kPackets);
  exchange({cut(AckStatus::kSelective, 7)});
  EXPECT_EQ(in_flight(to), kPackets - 31);
  exchange({cut(AckStatus::kSelective, 8)});
  EXPECT_EQ(in_flight(to), 1);
  EXPECT_EQ(witness.counted(), (Counts{{"rx_acks", 2 * wire::kBitVectorBytes + 2}}));
  EXPECT_TRUE(to.has_no_completion());
  exchange({sealed(to.ack(kPackets - 1))});
  EXPECT_EQ(to.next_send().status, IBV_WC_SUCCESS);
}

TEST_F(BadPackets, WhatComesForADestroyedQpOrFromOneIsNotPlaced) {  // 5.2.3, 5.2.4
  for (const bool has_received : {false, true}) {                   // If so, it lingers.
    Target to = target();
    wire::DataPacket empty = write(to, 0, 0);
    empty.opcode = Opcode::kRead;
    if (has_received) exchange({sealed(empty)});
    const Packet stale = sealed(write(to, 1, 64));
    to.qp.reset();
    witness.counted();
    EXPECT_THAT(answers({stale}), ElementsAre(AckStatus::kHrnr));
    EXPECT_EQ(witness.counted(), (Counts{{"rx_unknown_qp", 1}, {"tx_hrnr", 1}}));
  }

  Target to = target();
  wire::DataPacket from_another = write(to, 0, 64);
  ++from_another.connection.source_qp;
  EXPECT_THAT(answers({sealed(from_another)}), IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_source_qp_mismatch", 1}}));
  EXPECT_TRUE(nothing_was_placed());
}

TEST_F(BadPackets, WhatComesFromBeforeAResetAcknowledgesNothing) {
  Target to = target();
  to.post(IBV_WR_RDMA_WRITE, piece(8));
  wire::Ack old_ack = to.ack(0);
  old_ack.echoed_timestamp = await_data(0).data()->timestamp;
  wire::DataPacket old_write = write(to, 7, 8);
  old_write.fsn = 100;
  old_write.una = 90;

  to.start_afresh(5000);
  exchange({});
  to.post(IBV_WR_RDMA_WRITE, piece(8));
  await_data(0);
  EXPECT_THAT(answers({sealed(old_write), sealed(old_ack)}), ElementsAre(AckStatus::kHrnr));
  EXPECT_EQ(witness.counted(),
            (Counts{{"rx_msn_out_of_range", 1}, {"tx_hrnr", 1}, {"rx_acks_too_old", 1}}));
  EXPECT_TRUE(to.has_no_completion());
  EXPECT_TRUE(nothing_was_placed());

  EXPECT_THAT(answers({sealed(write(to, 5000, 64))}), ElementsAre(AckStatus::kInOrder));
  EXPECT_TRUE(holds_source(64));
}

}  // namespace
}  // namespace braid::test
