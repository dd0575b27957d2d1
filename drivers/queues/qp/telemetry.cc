#include "drivers/queues/qp/telemetry.h"

#include <cassert>

namespace braid::device {
namespace {

uint32_t whole_nanos(Nanos time) {
  return time == kNever ? 0 : static_cast<uint32_t>(time.count());
}

}  // namespace

braid_qp_info telemetry_of(const RcQp& qp) {
  assert(qp.profile() != nullptr);
  const Sender& sender = *qp.engine_qp().sender();
  const Receiver& receiver = *qp.engine_qp().receiver();
  const Window& window = sender.window();
  braid_qp_info info{.flow_count = static_cast<uint32_t>(sender.flows().size()),
                     .qwnd = window.qwnd(),
                     .qwnd_max = window.qwnd_max(),
                     .in_flight = sender.outstanding(),
                     .target_gbps = window.target_gbps(),
                     .srtt_ns = whole_nanos(window.rtt().smoothed()),
                     .min_rtt_ns = whole_nanos(window.min_rtt()),
                     .sent_bytes = sender.sent_bytes(),
                     .received_bytes = receiver.received_bytes(),
                     .received_packets = receiver.packet_counts().accepted,
                     .needed_retransmits = receiver.packet_counts().needed_retransmits,
                     .spurious_retransmits = receiver.packet_counts().spurious_retransmits};
  qp.profile()->name.copy(info.profile, sizeof info.profile - 1);
  return info;
}

braid_flow_info telemetry_of(const TxFlow& flow) {
  return {.plane = flow.lane->path.plane,
          .source_port = flow.source_port,
          .fwnd = flow.window,
          .in_flight = flow.tracker.outstanding(),
          .srtt_ns = whole_nanos(flow.rtt.smoothed()),
          .mdev_ns = whole_nanos(flow.rtt.deviation()),
          .delivered = flow.events.delivered,
          .marked = flow.events.marked,
          .retransmitted = flow.events.retransmitted,
          .timed_out = flow.events.timed_out};
}

}  // namespace braid::device
