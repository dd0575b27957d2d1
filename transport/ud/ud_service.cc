#include "transport/ud/ud_service.h"

#include "transport/message/packetizer.h"

namespace braid {
namespace {

constexpr uint16_t kFullMember = 0x8000;

}  // namespace

void UdService::accept(uint8_t plane, const Datagram& datagram) {
  Counters& counters = context_.counters;
  const std::optional<roce::UdPacket> packet = roce::decode(datagram.bytes());
  if (plane != kPlane) {
    ++counters.rx_ud_unknown_qp;
    return;
  }
  if (!packet) {
    ++counters.rx_ud_malformed;
    return;
  }
  if (!is_intact(datagram)) {
    ++counters.rx_ud_bad_icrc;
    return;
  }
  UdQp* qp = find_taker(*packet);
  if (qp == nullptr) return;

  const Envelope& envelope = datagram.envelope;
  if (qp->consumer) {
    ++(qp->consumer(*packet, envelope.peer) ? counters.rx_ud_packets : counters.rx_ud_no_receive);
    return;
  }
  Receive* receive = qp->match(*packet);
  if (receive == nullptr) return;

  Arrival& arrival = arrivals_[arrived_++];
  arrival = {qp, receive, false,
             roce::grh_of(route_from(envelope), envelope.traffic_class(), datagram.size)};
  const auto place = [&](Bytes bytes, uint64_t offset) {
    return scatter(bytes, receive->sges, offset, arrival.faulted, qp, qp->receives_.pd_or(qp->pd_),
                   context_);
  };
  if (!place(arrival.grh, 0) || !place(packet->payload, roce::kGrhBytes)) arrival.faulted = true;
}

// A sender behind a kernel socket seals its packets as unnumbered, whatever its kernel then does.
bool UdService::is_intact(const Datagram& datagram) const {
  roce::Route route = route_from(datagram.envelope);
  return roce::is_intact(route, datagram.bytes()) ||
         (std::exchange(route.fragment_word, kUnnumbered) != kUnnumbered &&
          roce::is_intact(route, datagram.bytes()));
}

UdQp* UdService::find_taker(const roce::UdPacket& packet) {
  const auto entry = qps_.find(packet.destination_qp);
  UdQp* qp = entry != qps_.end() ? entry->second : nullptr;
  if (qp == nullptr || !qp->qkey || qp->failed()) {
    ++context_.counters.rx_ud_unknown_qp;
    return nullptr;
  }
  if (packet.qkey != qp->qkey || (packet.pkey | kFullMember) != roce::kDefaultPkey) {
    ++context_.counters.rx_ud_wrong_key;
    return nullptr;
  }
  return qp;
}

void UdService::deliver() {
  for (const Arrival& arrival : std::span(arrivals_).first(std::exchange(arrived_, 0))) {
    // A failure earlier in this burst has flushed the receive.
    if (!arrival.qp->failed()) arrival.qp->finish_receive(*arrival.receive, arrival.faulted);
  }
}

size_t UdService::transmit(std::span<Datagram> burst) {
  std::array<UdQp*, kMaxBurst> senders;
  size_t count = 0;
  for (; count < burst.size() && !ready_.empty(); ++count) {
    senders[count] = ready_.front();
    senders[count]->write(burst[count]);
  }
  if (UdQp* unfinished = ready_.front(); unfinished != nullptr && unfinished->written_ > 0) {
    ready_.push_back(unfinished->ready_link_);
  }

  context_.counters.memory_faults += context_.copies.flush();
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) {
    if (!senders[i]->finish_send()) continue;
    roce::seal({address, burst[i].envelope.peer}, burst[i].bytes());
    std::swap(burst[kept++], burst[i]);
  }
  context_.counters.tx_ud_packets += kept;
  return kept;
}

}  // namespace braid
