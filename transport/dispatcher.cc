#include "transport/dispatcher.h"

#include <algorithm>

namespace braid {
namespace {

// `source` is null for a packet that had no IP header.
wire::EchoState state_of(const QueuePair* qp, const wire::Echo& echo, const IpAddress* source) {
  if (qp == nullptr || qp->tags().empty() || qp->silenced) return wire::EchoState::kUnknownQp;
  // A tag in error will answer no read, so a peer that asks about the tag must not go on waiting.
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

bool Dispatcher::dispatch(const Datagram& packet, const Origin& origin) {
  Counters& counters = context_.counters;
  const Bytes body = packet.bytes();
  switch (wire::classify(body)) {
    case wire::Kind::kData:
      return on_data(packet, origin);
    case wire::Kind::kAck: {
      const wire::Ack ack = wire::decode_ack(body);
      if (QueuePair* qp = find_connected(ack.connection)) qp->sender()->on_ack(ack);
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
  return false;
}

QueuePair* Dispatcher::find_connected(const wire::Connection& connection) {
  QueuePair* qp = qps_.find(connection.destination_qp);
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

bool Dispatcher::on_data(const Datagram& packet, const Origin& origin) {
  const wire::Connection connection = wire::decode_connection(packet.bytes());
  if (QueuePair* qp = find_connected(connection)) return qp->on_data(packet, origin);

  QueuePair* qp = qps_.find(connection.destination_qp);
  const bool wrong_source = qp != nullptr && qp->sender() != nullptr;
  if (wrong_source || !context_.may_answer_unconnected(origin.plane)) return false;
  if (qp != nullptr) qp->on_early_data(connection.source_qp, origin);
  context_.reject(origin, context_.settings.ack_dscp, wire::decode_data(packet.bytes()),
                  wire::AckStatus::kHrnr);
  return false;
}

void Dispatcher::on_unknown_opcode(const wire::Connection& connection, const Origin& origin) {
  ++context_.counters.rx_unknown_opcode;
  if (QueuePair* qp = find_connected(connection)) {
    qp->receiver()->reject_unknown_opcode(connection, origin);
    qp->fail_all_tags({.status = Status::kRemoteInvalidRequest, .by_peer_request = true});
  }
}

void Dispatcher::on_echo(const wire::Echo& echo, const Origin& origin) {
  QueuePair* qp = qps_.find(echo.connection.destination_qp);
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
  if (!from_peer && !context_.may_answer_unconnected(origin.plane)) return;
  wire::Echo answer = echo;
  answer.connection = echo.connection.reversed();
  answer.type = wire::ControlType::kEchoResponse;
  answer.state =
      state_of(qp, echo, context_.settings.has_ip_header ? &origin.envelope.peer : nullptr);
  answer.flow_count = qp != nullptr && qp->receiver() != nullptr ? qp->receiver()->flow_limit()
                                                                 : context_.settings.rx_flows;
  answer.active_ports = context_.active_port_set;
  context_.reply(origin, context_.settings.ack_dscp, answer, echo.payload.size());
  if (!from_peer) return;
  if (echo.identifier == LaneMonitor::kPeerProbe) qp->send_notice_if_busy(origin);
  if (echo.identifier == LaneMonitor::kBusyNotice) qp->sender()->on_busy_notice();
}

}  // namespace braid
