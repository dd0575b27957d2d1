// What an engine accepts, and how it acknowledges.

#include <set>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

wire::DataPacket unasking(wire::DataPacket packet) {
  packet.ack_request = false;
  return packet;
}

TEST(Validation, DiscardsAndCountsMalformedPacketsInSilence) {
  Pair pair;
  const std::vector<uint8_t> before = pair.remote.bytes;
  const std::vector<uint8_t> good = encode(pair.write_packet(0, 0, 64));
  const auto changed = [&](size_t at, uint8_t value) {
    std::vector<uint8_t> body = good;
    body[at] = value;
    return body;
  };
  pair.inject(pair.b, {changed(0, 0x06),
                       changed(2, 0x10),
                       changed(11, 0x77),
                       {good.begin(), good.begin() + 44},
                       {0xc6}});
  std::vector<uint8_t> unsealed = good;
  unsealed.resize(good.size() + wire::kMcrcBytes);
  pair.b.receive(0, {{{}, unsealed}});

  EXPECT_THAT(pair.take_output(pair.b), IsEmpty());
  EXPECT_TRUE(same_bytes(pair.remote.bytes, before));
  EXPECT_EQ(pair.counted_by_b().rx_foreign_transport, 1);
  EXPECT_EQ(pair.counted_by_b().rx_wrong_version, 1);
  EXPECT_EQ(pair.counted_by_b().rx_source_qp_mismatch, 1);
  EXPECT_EQ(pair.counted_by_b().rx_too_short, 2);
  EXPECT_EQ(pair.counted_by_b().rx_bad_mcrc, 1);

  pair.inject(pair.b, {changed(1, 0xff)});
  EXPECT_TRUE(pair.arrived(64)) << "a reserved field is no ground for discarding";
}

TEST(Validation, CutsOffUpToThreeBytesOfUndisclosedPadding) {
  for (const size_t surplus : {0, 3, 4}) {
    Pair pair;
    const uint8_t guard = pair.remote.bytes[5];
    wire::DataPacket write = pair.write_packet(0, 0, 5);
    write.payload = Bytes(pair.local.bytes).first(5 + surplus);
    std::vector<uint8_t> body = encode(write);
    body.resize(48 + write.payload.size());
    body[17] &= ~wire::DataHeader::kPaddingMask;
    pair.inject(pair.b, {body});
    EXPECT_THAT(statuses(pair.offer({})),
                ElementsAre(surplus < 4 ? AckStatus::kInOrder : AckStatus::kInvalidRequest));
    EXPECT_EQ(static_cast<bool>(pair.arrived(5)), surplus < 4);
    EXPECT_EQ(pair.remote.bytes[5], guard);
  }

  Pair pair;
  pair.responder.receive(pair.remote.sge(0, 5));
  pair.offer({pair.send_packet(0, 0, 8)});
  ASSERT_THAT(pair.responder.receive_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_EQ(pair.responder.receives[0].length, 5);
}

TEST(Validation, AnFsnOutsideTheWindowHasNoEffectButAnAcknowledgment) {
  Pair pair;
  pair.offer({pair.write_packet(0, 64, 64)});
  wire::DataPacket ghost = unasking(pair.write_packet(1, 0, 64));
  ghost.fsn = 400;
  ghost.una = 100;
  ghost.rkey = 0;  // Not examined.
  const std::vector<wire::Ack> acks = pair.offer({ghost});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kInOrder));
  EXPECT_EQ(acks[0].cumulative_fsn, 0);
  EXPECT_EQ(acks[0].max_fsn, 0);
  EXPECT_FALSE(pair.arrived(64));
  EXPECT_EQ(pair.counted_by_b().rx_out_of_window, 1);
  EXPECT_THAT(pair.responder.failures, IsEmpty());
}

TEST(Validation, AnMsnOutsideTheTrackedRangeIsRefusedWithoutHarm) {
  for (const uint16_t msn : {0xffff, kMessageWindow}) {
    Pair pair;
    const wire::DataPacket real = pair.write_packet(0, 0, 64);
    wire::DataPacket ghost = pair.write_packet(msn, 0, 64);
    ghost.fsn = 100;
    ghost.una = 90;
    ASSERT_THAT(statuses(pair.offer({ghost})), ElementsAre(AckStatus::kHrnr));
    EXPECT_FALSE(pair.arrived(64));
    EXPECT_EQ(pair.counted_by_b().rx_msn_out_of_range, 1);

    EXPECT_THAT(pair.offer({real}), ElementsAre(Field(&wire::Ack::max_fsn, 0)));
    EXPECT_TRUE(pair.arrived(64)) << "the ghost's UNA must not make it a duplicate";
  }
}

TEST(Validation, ABurstWhoseUnasGoHalfRoundTheFsnSpaceStaysInItsBitVector) {
  Pair pair;
  std::vector<wire::DataPacket> burst;
  for (uint16_t i = 0; i < Engine::kMaxBurst; ++i) {
    wire::DataPacket& packet = burst.emplace_back(pair.write_packet(i, 8 * i, 8));
    packet.fsn = packet.una = 1000 * i;
  }
  const std::vector<wire::Ack> acks = pair.offer(burst);
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kInOrder));
  EXPECT_EQ(acks[0].cumulative_fsn, burst.back().fsn);
  EXPECT_EQ(pair.counted_by_b().rx_data_packets, 1) << "the others' FSNs were cleared";
}

TEST(Validation, ATagThatWasResetTakesNothingUntilItHasItsPsn) {
  Pair pair;
  pair.responder.tag = &pair.responder.qp->reset_tag(*pair.responder.tag);
  pair.write_packets(2);
  pair.run_for(100us);
  EXPECT_FALSE(pair.arrived(64));
  EXPECT_GT(pair.counted_by_b().rx_unknown_tag, 0);

  pair.responder.tag->start_receiving_at(0);
  pair.write_packets(3);
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  EXPECT_TRUE(pair.arrived(3 * kMtu));
}

TEST(Validation, AResponseToNoRequestIsDroppedUnacknowledged) {
  Pair pair;
  EXPECT_THAT(pair.offer({pair.request(Opcode::kReadResponse, 0),
                          pair.request(Opcode::kAtomicResponse, 1)}),
              IsEmpty());
  EXPECT_EQ(pair.counted_by_b().rx_unmatched_responses, 2);
  EXPECT_THAT(pair.responder.failures, IsEmpty());
}

TEST(Validation, AFlowBeyondTheLimitIsNakedWithTheLimit) {
  Pair::Options options;
  options.profile.rx_flows = 8;
  Pair pair(options);
  wire::DataPacket packet = pair.write_packet(0, 0, 64);
  packet.connection.flow = 15;
  const std::vector<wire::Ack> acks = pair.offer({packet});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kFlowUnsupported));
  EXPECT_EQ(acks[0].connection.flow, 15);
  EXPECT_EQ(acks[0].permitted_gbps, 8);

  packet.connection.flow = 7;
  EXPECT_THAT(statuses(pair.offer({packet})), ElementsAre(AckStatus::kInOrder));
}

TEST(Acknowledgment, WaitsUntilItIsRequestedAndThenCoversTheBurst) {
  Pair pair;
  EXPECT_THAT(pair.offer({unasking(pair.write_packet(0, 0, 9 * kMtu, 0))}), IsEmpty());
  const wire::DataPacket second = pair.write_packet(0, 0, 9 * kMtu, 1);
  const wire::DataPacket third = pair.write_packet(0, 0, 9 * kMtu, 2);
  const std::vector<wire::Ack> acks = pair.offer({second, third});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kInOrder));
  EXPECT_EQ(acks[0].connection.destination_qp, pair.requester.qp->number());
  EXPECT_EQ(acks[0].connection.source_qp, pair.responder.qp->number());
  EXPECT_EQ(acks[0].cumulative_fsn, 2);
  EXPECT_EQ(acks[0].cdmsn, 0xffff);
  EXPECT_EQ(acks[0].echoed_timestamp, third.timestamp);
  EXPECT_EQ(acks[0].active_ports, 0);
  EXPECT_EQ(pair.counted_by_b().tx_acks, 1);
}

TEST(Acknowledgment, IsSentUnaskedForAHoleItsFillingAndADuplicate) {
  Pair pair;
  wire::DataPacket first = unasking(pair.write_packet(0, 0, 9 * kMtu, 0));
  const wire::DataPacket second = unasking(pair.write_packet(0, 0, 9 * kMtu, 1));
  EXPECT_THAT(statuses(pair.offer({second})), ElementsAre(AckStatus::kSelective));

  first.retransmission = first.timeout = true;
  for (int arrival = 0; arrival < 2; ++arrival) {
    const std::vector<wire::Ack> acks = pair.offer({first});
    ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kInOrder));
    EXPECT_EQ(acks[0].cumulative_fsn, 1);
    EXPECT_EQ(acks[0].echoed_timestamp, first.timestamp) << "the latest to arrive (figure 4.7)";
  }
  EXPECT_EQ(pair.counted_by_b().tx_sacks, 1);
  EXPECT_EQ(pair.counted_by_b().rx_needed_retransmits, 1);
  EXPECT_EQ(pair.counted_by_b().rx_spurious_retransmits, 1);
  EXPECT_EQ(pair.counted_by_b().rx_needed_timeouts, 1);
  EXPECT_EQ(pair.counted_by_b().rx_spurious_timeouts, 1);
}

TEST(Acknowledgment, ReportsEveryMarkWithoutOverflowingItsCount) {
  Pair pair;
  std::vector<wire::DataPacket> burst;
  burst.reserve(40);
  for (uint16_t posn = 0; posn < 40; ++posn) {
    burst.push_back(unasking(pair.write_packet(0, 0, 99 * kMtu, posn)));
  }
  burst.back().ack_request = true;
  EXPECT_THAT(column(pair.offer(burst, Ecn::kCongested), &wire::Ack::ce_count),
              ElementsAre(15, 15, 10));
  EXPECT_THAT(column(pair.offer({pair.write_packet(0, 0, 99 * kMtu, 40)}), &wire::Ack::ce_count),
              ElementsAre(0));
  EXPECT_EQ(pair.counted_by_b().tx_acks_with_ce, 3);
}

TEST(Acknowledgment, CountsTheMarksOfDuplicateAndRefusedPackets) {
  Pair pair;
  const wire::DataPacket write = pair.write_packet(0, 0, 8);
  pair.offer({write});
  EXPECT_THAT(
      column(pair.offer({write, pair.send_packet(1, 0, 8)}, Ecn::kCongested), &wire::Ack::ce_count),
      ElementsAre(2));
}

TEST(Acknowledgment, IsSentUnaskedAtTheEndOfAMessage) {
  Pair pair;
  EXPECT_THAT(pair.offer({unasking(pair.write_packet(0, 0, 2 * kMtu, 0))}), IsEmpty());
  EXPECT_THAT(
      column(pair.offer({unasking(pair.write_packet(0, 0, 2 * kMtu, 1))}), &wire::Ack::cdmsn),
      ElementsAre(0));
}

TEST(Acknowledgment, CarriesTheCdmsnOfEveryTagThatAdvanced) {
  Pair pair({}, Pair::kUnconnected);
  for (const uint8_t tag : {1, 2, 3}) pair.b.add_tag(*pair.responder.qp, tag);
  pair.connect();
  std::vector<wire::DataPacket> burst;
  for (const uint8_t tag : {0, 1, 2}) burst.emplace_back(pair.write_packet(0, 0, 8)).tag = tag;
  const std::vector<wire::Ack> acks = pair.offer(burst);
  EXPECT_THAT(column(acks, &wire::Ack::tag), ElementsAre(2, 0, 1));
  EXPECT_THAT(column(acks, &wire::Ack::cdmsn), Each(0));
  EXPECT_THAT(column(pair.offer({burst[0]}), &wire::Ack::tag), ElementsAre(0))
      << "a duplicate's own";
}

TEST(Acknowledgment, CdmsnCountsOnlyMessagesDeliveredInOrder) {
  Pair pair({.psn = 0xfffe});
  const wire::DataPacket first = pair.write_packet(0xfffe, 0, 8);
  const auto cdmsn_after = [&](const wire::DataPacket& packet) {
    return pair.offer({packet}).at(0).cdmsn;
  };
  EXPECT_EQ(cdmsn_after(pair.write_packet(0xffff, 8, 8)), 0xfffd);
  EXPECT_EQ(cdmsn_after(pair.write_packet(0, 16, 8)), 0xfffd);
  EXPECT_EQ(cdmsn_after(first), 0);
}

TEST(Acknowledgment, KeepsItsClassWhenTheQpAsksForAnotherForItsData) {
  Pair::Options options = baseline(1);
  options.dscp = 26;
  Pair pair(options);
  pair.write_packets(1);
  Flight data = pair.take_output(pair.a).at(0);
  EXPECT_EQ(data.envelope.dscp, 26);
  pair.b.receive(0, {{data.envelope, data.bytes}});
  EXPECT_EQ(pair.take_output(pair.b).at(0).envelope.dscp, options.profile.ack_dscp);
}

TEST(Acknowledgment, ReturnsToAnySourceByItsPortInItsOwnClass) {
  Pair::Options options = baseline(1);
  options.profile.data_dscp = 10;
  options.profile.ack_dscp = 40;
  Pair pair(options);
  pair.write_packets(2);
  std::vector<Flight> data = pair.take_output(pair.a);
  ASSERT_THAT(data, SizeIs(2));
  uint16_t port = 51000;
  for (Flight& flight : data) {
    EXPECT_EQ(flight.envelope.dscp, 10);
    EXPECT_EQ(flight.envelope.ecn, Ecn::kEct0);
    const Envelope from{*IpAddress::parse("fd00::99"), ++port};
    pair.b.receive(0, {{from, flight.bytes}});
    const Envelope reply = pair.take_output(pair.b).at(0).envelope;
    EXPECT_EQ(reply.peer, from.peer);
    EXPECT_EQ(reply.source_port, port);
    EXPECT_EQ(reply.dscp, 40);
  }
  EXPECT_TRUE(pair.arrived(2 * kMtu));
}

TEST(Acknowledgment, ADestroyedQpRepeatsItForAWhile) {
  Pair pair;
  const wire::DataPacket delivered = pair.write_packet(0, 64, 64);
  const wire::DataPacket fresh = pair.write_packet(1, 0, 64);
  const uint32_t number = pair.responder.qp->number();
  pair.offer({delivered});
  pair.b.engine.destroy_qp(*pair.responder.qp);

  EXPECT_THAT(statuses(pair.offer({delivered})), ElementsAre(AckStatus::kInOrder));
  EXPECT_THAT(statuses(pair.offer({fresh})), ElementsAre(AckStatus::kHrnr));
  EXPECT_FALSE(pair.arrived(64));
  EXPECT_EQ(pair.b.engine.create_qp(number, 1, pair.b.engine.own_batches()), nullptr);

  pair.skip(EngineSettings().linger + 1us);
  EXPECT_THAT(statuses(pair.offer({delivered})), ElementsAre(AckStatus::kHrnr));
  EXPECT_NE(pair.b.engine.create_qp(number, 1, pair.b.engine.own_batches()), nullptr);
}

TEST(Echo, ComesBackOnEveryPlaneWithItsPayload) {
  Pair pair({.planes = 3});
  const Bytes payload = Bytes(pair.local.bytes).first(500);
  std::set<uint8_t> planes;
  pair.a.engine.dispatcher().on_echo_response = [&](const wire::Echo& echo, const Origin& origin) {
    planes.insert(origin.plane);
    EXPECT_EQ(echo.identifier, 70 + origin.plane);
    EXPECT_EQ(echo.connection.destination_qp, 5);
    EXPECT_EQ(echo.connection.source_qp, 6);
    EXPECT_EQ(echo.timestamp, 1234);
    EXPECT_EQ(echo.state, wire::EchoState::kUnknownQp);
    EXPECT_EQ(echo.active_ports, 0b111);
    EXPECT_TRUE(same_bytes(echo.payload, payload));
  };
  for (uint8_t plane = 0; plane < 3; ++plane) {
    pair.a.engine.send_echo({plane, pair.b.address(plane)},
                            {.connection = {0, 6, 5},
                             .identifier = static_cast<uint16_t>(70 + plane),
                             .timestamp = 1234,
                             .payload = payload});
  }
  pair.run_for(100us);
  EXPECT_THAT(planes, ElementsAre(0, 1, 2));
}

TEST(Echo, IsNotSentWithoutAPlaneOrABufferForIt) {
  Pair pair;
  const Bytes payload = Bytes(pair.local.bytes).first(wire::kMaxMtu + 1);
  EXPECT_FALSE(pair.a.engine.send_echo({1, pair.b.address(1)}, {}));
  EXPECT_FALSE(pair.a.engine.send_echo({0, pair.b.address(0)}, {.payload = payload}));
  EXPECT_TRUE(pair.a.engine.send_echo({0, pair.b.address(0)}, {.payload = payload.subspan(1)}));
  EXPECT_THAT(pair.take_output(pair.a), SizeIs(1));
}

TEST(Echo, ReportsOnTheQpTagAndFlowThatItNames) {
  using enum wire::EchoState;
  Pair::Options options;
  options.profile.rx_flows = 8;
  Pair pair(options);
  const auto ask = [&](uint32_t qp, uint8_t tag, uint16_t flow) {
    const wire::Echo echo{.connection = {flow, qp, pair.requester.qp->number()}, .tag = tag};
    pair.inject(pair.b, {encode(echo)});
    const wire::Echo answer = wire::decode_echo(pair.take_output(pair.b).at(0).body());
    EXPECT_EQ(answer.type, wire::ControlType::kEchoResponse);
    EXPECT_EQ(answer.tag, tag);
    EXPECT_EQ(answer.connection.flow, flow);
    return std::pair(answer.state, answer.flow_count);
  };
  const uint32_t qp = pair.responder.qp->number();
  EXPECT_EQ(ask(qp, 0, 7), std::pair(kNoError, uint16_t{8}));
  EXPECT_EQ(ask(qp, 0, 8).first, kFlowUnsupported);
  EXPECT_EQ(ask(qp, 3, 0).first, kUnknownTag);
  EXPECT_EQ(ask(999, 0, 0).first, kUnknownQp);
  EXPECT_EQ(ask(pair.b.add_qp().qp->number(), 0, 0).first, kForeignSource);
}

}  // namespace
}  // namespace braid::test
