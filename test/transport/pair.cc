#include "test/transport/pair.h"

#include <utility>

#include "transport/base/serial.h"

namespace braid::test {

Sent::Sent(const Flight& flight)
    : wire::DataPacket(*flight.data()),
      flow(connection.flow),
      plane(flight.plane),
      payload_bytes(std::exchange(payload, {}).size()),
      envelope(flight.envelope) {}

TestBed::Options baseline(uint32_t flows) {
  TestBed::Options options{.profile = *builtin_profile("baseline", kIdealHost)};
  options.profile.tx_flows = flows;
  return options;
}

Pair::Pair(Options pair_options, Start start)
    : TestBed(std::move(pair_options)),
      requester(a.add_qp()),
      responder(b.add_qp()),
      local(a.add_buffer(kBufferBytes)),
      remote(b.add_buffer(kBufferBytes)) {
  if (start == kConnected) connect();
}

void Pair::write_packets(uint32_t count) {
  requester.write(local.sge(0, count * options.mtu), remote.whole());
}

std::vector<Sent> Pair::stream_for(Nanos time) {
  std::vector<Sent> sent;
  const auto faults_of_test = tamper;
  tamper = [&](Flight& flight) {
    const std::optional<wire::DataPacket> data = flight.data();
    if (flight.from == 0 && data && !data->retransmission) sent.emplace_back(flight);
    if (faults_of_test) faults_of_test(flight);
  };
  run_until(
      [&] {
        for (; streamed_ < requester.sends.size() + 8; ++streamed_) {
          requester.write(local.whole(), remote.whole());
        }
        return !requester.failures.empty();
      },
      time);
  tamper = faults_of_test;
  EXPECT_THAT(requester.failures, IsEmpty());
  return sent;
}

testing::AssertionResult Pair::arrived(size_t bytes) const {
  return same_bytes(Bytes(remote.bytes).first(bytes), Bytes(local.bytes).first(bytes));
}

void Pair::drop_once(std::function<bool(const Flight&)> matches) {
  tamper = [matches = std::move(matches), done = false](Flight& flight) mutable {
    if (!done && matches(flight)) done = flight.dropped = true;
  };
}

wire::DataPacket Pair::request(Opcode opcode, uint16_t msn) {
  const uint16_t fsn = next_fsn_++;
  return {.connection = {0, responder.qp->number(), requester.qp->number()},
          .opcode = opcode,
          .ack_request = true,
          .fsn = fsn,
          .msn = msn,
          .timestamp = 1000U + fsn,
          .rkey = remote.key,
          .address = remote.address()};
}

wire::DataPacket Pair::write_packet(uint16_t msn, uint32_t offset, uint32_t length, uint16_t posn) {
  wire::DataPacket packet = request(Opcode::kWrite, msn);
  const uint32_t skipped = posn * options.mtu;
  packet.posn = posn;
  packet.address += offset;
  packet.length = length;
  packet.payload =
      Bytes(local.bytes).subspan(offset + skipped, std::min(options.mtu, length - skipped));
  return packet;
}

wire::DataPacket Pair::send_packet(uint16_t msn, uint16_t csn, uint32_t bytes) {
  wire::DataPacket packet = request(Opcode::kSendLast, msn);
  packet.csn = csn;
  packet.payload = Bytes(local.bytes).first(bytes);
  return packet;
}

std::vector<wire::Ack> Pair::offer(const std::vector<wire::DataPacket>& burst, Ecn ecn) {
  std::vector<std::vector<uint8_t>> bodies;
  bodies.reserve(burst.size());
  for (const wire::DataPacket& packet : burst) bodies.push_back(encode(packet));
  inject(b, bodies, ecn);

  std::vector<wire::Ack> acks;
  for (const Flight& flight : take_output(b)) {
    if (const std::optional<wire::Ack> ack = flight.ack()) acks.push_back(*ack);
  }
  return acks;
}

std::vector<Sent> Pair::take_data() {
  std::vector<Sent> sent;
  for (const Flight& flight : take_output(a)) {
    if (flight.data()) sent.emplace_back(flight);
  }
  return sent;
}

wire::Ack Pair::ack_through(const Sent& packet) const {
  return {.connection = packet.connection.reversed(),
          .tag = packet.tag,
          .cumulative_fsn = packet.fsn,
          .max_fsn = packet.fsn,
          .cdmsn = static_cast<uint16_t>(options.psn - 1),
          .echoed_timestamp = packet.timestamp};
}

wire::Ack Pair::sack(const Sent& latest, uint16_t cumulative,
                     std::initializer_list<uint16_t> received) const {
  wire::Ack ack = ack_through(latest);
  ack.status = AckStatus::kSelective;
  ack.cumulative_fsn = cumulative;
  for (const uint16_t fsn : received) {
    ack.received.set(ahead(fsn, cumulative) - 1);
    ack.max_fsn = fsn;
  }
  return ack;
}

wire::Ack Pair::nak(const Sent& packet, AckStatus status, Nanos backoff) const {
  wire::Ack ack = ack_through(packet);
  ack.status = status;
  ack.backoff_code = wire::backoff_code(backoff);
  if (status == AckStatus::kBrnr) {
    --ack.cumulative_fsn;
    ack.refused.set(0);
  } else {
    ack.cdmsn = packet.msn;
  }
  return ack;
}

std::vector<Sent> Pair::answer(const wire::Ack& ack) {
  inject(a, {encode(ack)});
  return take_data();
}

std::vector<Sent> Pair::await_data() {
  const Nanos end = now + 1s;
  std::vector<Sent> sent = take_data();
  while (sent.empty() && now < end) {
    skip(std::max(std::min(a.engine.next_deadline(), end) - now, 0ns));
    sent = take_data();
  }
  return sent;
}

}  // namespace braid::test
