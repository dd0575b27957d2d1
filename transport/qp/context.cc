#include "transport/qp/context.h"

#include <algorithm>

namespace braid {

NakCounters counters_for(wire::AckStatus nak, Counters& counters) {
  switch (nak) {
    case wire::AckStatus::kHrnr:
      return {counters.tx_hrnr, counters.rx_hrnr};
    case wire::AckStatus::kFlowUnsupported:
      return {counters.tx_nak_flow_unsupported, counters.rx_nak_flow_unsupported};
    case wire::AckStatus::kInvalidRequest:
      return {counters.tx_nak_invalid_request, counters.rx_nak_invalid_request};
    case wire::AckStatus::kAccessError:
      return {counters.tx_nak_access_error, counters.rx_nak_access_error};
    default:
      return {counters.tx_nak_operational_error, counters.rx_nak_operational_error};
  }
}

EngineContext::EngineContext(EngineSettings engine_settings)
    : FlowContext{EntropyCounter(static_cast<uint16_t>(engine_settings.seed))},
      settings(std::move(engine_settings)),
      planes(settings.plane_gbps.size()) {
  for (size_t i = 0; i < planes.size(); ++i) planes[i].gbps = settings.plane_gbps[i];
  batch_pool.queue_limit = settings.batch_buffers;
  refresh_planes();
}

void EngineContext::refresh_planes() {
  ready_planes = 0;
  link_gbps = 0;
  for (size_t i = 0; i < planes.size(); ++i) {
    if (!planes[i].link_up || planes[i].drained) continue;
    ready_planes |= 1U << i;
    link_gbps += planes[i].gbps;
  }
  // QPs within this host work even when no link does.
  if (link_gbps == 0) link_gbps = planes[0].gbps;
  active_port_set = planes.size() > 1 ? ready_planes : 0;
  capacity_gbps = std::min(link_gbps, settings.capacity_gbps);
}

void EngineContext::reject(const Origin& origin, uint32_t dscp, const wire::DataPacket& packet,
                           wire::AckStatus status, uint16_t supported_flows) {
  ++counters_for(status, counters).sent;
  const bool hrnr = status == wire::AckStatus::kHrnr;
  reply(origin, dscp,
        wire::Ack{.connection = packet.connection.reversed(),
                  .status = status,
                  .backoff_code = hrnr ? wire::backoff_code(settings.hrnr_backoff) : uint8_t{0},
                  .tag = packet.tag,
                  .cumulative_fsn = packet.fsn,
                  .max_fsn = packet.fsn,
                  .cdmsn = packet.msn,
                  .active_ports = active_port_set,
                  .permitted_gbps = supported_flows,
                  .echoed_timestamp = packet.timestamp});
}

PeerHost& EngineContext::join(const IpAddress& host) {
  std::unique_ptr<PeerHost>& entry = peer_hosts[host];
  if (entry == nullptr) entry = std::make_unique<PeerHost>(*this);
  ++entry->qps;
  return *entry;
}

void EngineContext::leave(const IpAddress& host) {
  const auto entry = peer_hosts.find(host);
  if (--entry->second->qps == 0) peer_hosts.erase(entry);
}

// While a port is backed up, these replies must leave room for those to connected peers.
bool EngineContext::may_answer_unconnected(uint8_t plane) {
  const bool allowed =
      planes[plane].replies.size() < kUnconnectedBurst && unconnected_replies_.allows(now);
  if (!allowed) ++counters.tx_replies_suppressed;
  return allowed;
}

}  // namespace braid
