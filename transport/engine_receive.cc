#include <algorithm>

#include "transport/engine.h"
#include "transport/framing/mcrc.h"

namespace braid {
namespace {

// `source` is null for a packet that had no IP header.
wire::EchoState state_of(const QueuePair* qp, const wire::Echo& echo, const IpAddress* source) {
  if (qp == nullptr || qp->tags().empty() || qp->silenced) return wire::EchoState::kUnknownQp;
  // A tag in error will answer no read, so a peer that asks after it must not go on waiting.
  const Tag* tag = qp->tags().find(echo.tag);
  if (tag == nullptr || tag->failed()) return wire::EchoState::kUnknownTag;
  const auto leads_to_origin = [&](const Lane& lane) {
    return source == nullptr || lane.path.peer == *source;
  };
  if (qp->sender() == nullptr || std::ranges::none_of(qp->sender()->lanes(), leads_to_origin)) {
    return wire::EchoState::kForeignSource;
  }
  return echo.connection.flow < qp->receiver()->flow_limit() ? wire::EchoState::kNoError
                                                             : wire::EchoState::kFlowUnsupported;
}

}  // namespace

void Engine::receive(uint8_t plane, std::span<const Datagram> burst) {
  settle();
  ++context_.burst;
  for (const Datagram& datagram : burst) {
    if (datagram.envelope.service == Service::kRoce) {
      ud_.accept(plane, datagram);
    } else {
      const uint8_t* upcoming = &datagram != &burst.back() ? std::next(&datagram)->data : nullptr;
      dispatch(datagram.bytes(), {plane, datagram.envelope}, upcoming);
    }
  }

  if (staged_count_ > 0) {
    make_copies();
    for (Tag* tag = context_.unsettled.front(); tag != nullptr; tag = tag->unsettled_link.next()) {
      tag->execute();
    }
  }
  make_copies();
  for (const StagedPacket& staged : std::span(staged_).first(std::exchange(staged_count_, 0))) {
    staged.receiver->commit(staged);
  }
  ud_.deliver();
  settle();
}

void Engine::make_copies() {
  const size_t failures = context_.copies.flush();
  if (failures == 0) return;
  context_.counters.memory_faults += failures;
  for (Tag* tag = context_.unsettled.front(); tag != nullptr; tag = tag->unsettled_link.next()) {
    tag->collect_faults();
  }
}

void Engine::dispatch(Bytes packet, const Origin& origin, const uint8_t* upcoming) {
  Counters& counters = context_.counters;
  const size_t mcrc_bytes = context_.settings.direct_ethernet ? 0 : wire::kMcrcBytes;
  if (packet.size() < sizeof(wire::BaseHeader) + mcrc_bytes) {
    ++counters.rx_too_short;
    return;
  }
  if (mcrc_bytes > 0 && context_.settings.mcrc && !wire::is_intact(packet, upcoming)) {
    ++counters.rx_bad_mcrc;
    return;
  }

  const Bytes body = packet.first(packet.size() - mcrc_bytes);
  switch (wire::classify(body)) {
    case wire::Kind::kData:
      on_data(body, origin);
      break;
    case wire::Kind::kAck: {
      const wire::Ack ack = wire::decode_ack(body);
      if (QueuePair* qp = find_connected(ack.connection)) qp->on_ack(ack);
      break;
    }
    case wire::Kind::kRnrCancel: {
      const wire::RnrCancel cancel = wire::decode_rnr_cancel(body);
      if (QueuePair* qp = find_connected(cancel.connection)) qp->sender()->on_rnr_cancel(cancel);
      break;
    }
    case wire::Kind::kEcho:
      on_echo(wire::decode_echo(body), origin);
      break;
    case wire::Kind::kUnknownOpcode:
      on_unknown_opcode(wire::decode_connection(body), origin);
      break;
    case wire::Kind::kUnknownControl:
      ++counters.rx_unknown_opcode;
      break;
    case wire::Kind::kTooShort:
      ++counters.rx_too_short;
      break;
    case wire::Kind::kForeignTransport:
      ++counters.rx_foreign_transport;
      break;
    case wire::Kind::kWrongVersion:
      ++counters.rx_wrong_version;
      break;
  }
}

QueuePair* Engine::find_qp(uint32_t number) const {
  if (recent_qp_ != nullptr && recent_qp_->number() == number) return recent_qp_;
  const auto entry = qps_.find(number);
  return recent_qp_ = entry != qps_.end() ? entry->second.get() : nullptr;
}

QueuePair* Engine::find_connected(const wire::Connection& connection) {
  QueuePair* qp = find_qp(connection.destination_qp);
  if (qp == nullptr || qp->sender() == nullptr || qp->silenced) {
    ++context_.counters.rx_unknown_qp;
    return nullptr;
  }
  if (qp->peer_number() != connection.source_qp) {
    ++context_.counters.rx_source_qp_mismatch;
    return nullptr;
  }
  return qp;
}

void Engine::on_data(Bytes body, const Origin& origin) {
  // Decoded straight into the next place, which it keeps if it is accepted.
  StagedPacket& staged = *new (&staged_.at(staged_count_))
                             StagedPacket{nullptr, nullptr, origin, wire::decode_data(body)};
  const wire::DataPacket& packet = staged.packet;
  if (QueuePair* qp = find_connected(packet.connection)) {
    if (!qp->receiver()->stage(staged)) return;
    ++staged_count_;
    if (packet.is_response() && staged.verdict == Verdict::Kind::kAccepted)
      qp->sender()->on_progress();
    return;
  }

  QueuePair* qp = find_qp(packet.connection.destination_qp);
  const bool wrong_source = qp != nullptr && qp->sender() != nullptr;
  if (wrong_source || !context_.may_answer_stranger(origin.plane)) return;
  if (qp != nullptr) qp->on_early_data(packet.connection.source_qp, origin);
  context_.reject(origin, context_.settings.ack_dscp, packet, wire::AckStatus::kHrnr);
}

void Engine::on_unknown_opcode(const wire::Connection& connection, const Origin& origin) {
  ++context_.counters.rx_unknown_opcode;
  if (QueuePair* qp = find_connected(connection)) {
    qp->receiver()->reject_unknown_opcode(connection, origin);
    qp->fail_all_tags({.status = Status::kRemoteInvalidRequest, .by_peer_request = true});
  }
}

void Engine::on_echo(const wire::Echo& echo, const Origin& origin) {
  QueuePair* qp = find_qp(echo.connection.destination_qp);
  const bool from_peer =
      qp != nullptr && qp->sender() != nullptr && qp->peer_number() == echo.connection.source_qp;
  if (echo.type == wire::ControlType::kEchoResponse) {
    if (from_peer) {
      qp->sender()->on_echo_response(echo);
    } else if (on_echo_response) {
      on_echo_response(echo, origin);
    }
    return;
  }

  // The answer is as long as the question, and must fit a transmit buffer.
  if (echo.payload.size() > context_.settings.max_mtu) {
    ++context_.counters.rx_long_echoes;
    return;
  }
  if (!from_peer && !context_.may_answer_stranger(origin.plane)) return;
  wire::Echo answer = echo;
  answer.connection = echo.connection.reversed();
  answer.type = wire::ControlType::kEchoResponse;
  answer.state =
      state_of(qp, echo, context_.settings.direct_ethernet ? nullptr : &origin.envelope.peer);
  answer.flow_count = qp != nullptr && qp->receiver() != nullptr ? qp->receiver()->flow_limit()
                                                                 : context_.settings.rx_flows;
  answer.active_ports = context_.active_port_set;
  context_.reply(origin, context_.settings.ack_dscp, answer, echo.payload.size());
}

}  // namespace braid
