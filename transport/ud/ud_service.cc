#include "transport/ud/ud_service.h"

namespace braid {

bool UdService::accept(uint8_t plane, const Datagram& datagram) {
  Counters& counters = context_.counters;
  const std::optional<roce::UdPacket> packet = roce::decode(datagram.bytes());
  if (!packet) {
    ++counters.rx_ud_malformed;
    return false;
  }
  const auto entry = qps_.find(packet->destination_qp);
  UdQp* qp = entry != qps_.end() ? entry->second : nullptr;
  if (plane != kPlane || qp == nullptr || !qp->qkey || qp->failed()) {
    ++counters.rx_ud_unknown_qp;
    return false;
  }
  if (packet->qkey != qp->qkey || (packet->pkey | roce::kFullMember) != roce::kDefaultPkey) {
    ++counters.rx_ud_wrong_key;
    return false;
  }
  if (!qp->consumer) return qp->accept(*packet, datagram);
  const bool taken = qp->consumer(*packet, datagram.envelope.peer);
  ++(taken ? counters.rx_ud_packets : counters.rx_ud_no_receive);
  return false;
}

size_t UdService::plan(std::span<Datagram> buffers) {
  size_t count = 0;
  UdQp* last = nullptr;
  while (count < buffers.size() && !ready_.empty()) {
    UdQp& qp = *ready_.front();
    if (qp.batches_.has_room()) {
      qp.write(buffers[count++]);
      last = &qp;
    } else {
      qp.ready_link_.unlink();
      qp.batches_.await_room(qp);
    }
  }
  // A QP that has had its turn, and has more to send, goes behind the others.
  if (last != nullptr && last == ready_.front()) ready_.push_back(last->ready_link_);
  return count;
}

}  // namespace braid
