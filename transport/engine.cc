#include "transport/engine.h"

#include <algorithm>
#include <array>

#include "transport/wire/codec.h"
#include "transport/wire/ethernet.h"
#include "transport/wire/mcrc.h"

namespace braid {
namespace {

// With no payload, a retransmission still draws the acknowledgment that a duplicate gets. A
// requester that lacks the packet cannot take it for data, and refuses it.
void empty_if_resent(Datagram& datagram) {
  const wire::DataPacket packet =
      wire::decode_data(datagram.bytes().first(datagram.size - wire::kMcrcBytes));
  if (!packet.retransmission) return;
  datagram.size -= packet.payload.size();
  std::ranges::fill(datagram.bytes().last(packet.padding + wire::kMcrcBytes), 0);
}

}  // namespace

Engine::Engine(EngineSettings settings) : context_(std::move(settings)) {}

QueuePair* Engine::create_qp(uint32_t number, uint64_t pd_id) {
  const auto [entry, added] = qps_.try_emplace(number);
  if (!added) return nullptr;
  entry->second = std::make_unique<QueuePair>(number, pd_id, context_);
  return entry->second.get();
}

void Engine::destroy_qp(QueuePair& qp) {
  while (!qp.tags().empty()) qp.remove_tag(**qp.tags().begin());
  if (qp.receiver() == nullptr || !qp.receiver()->has_received()) {
    erase_qp(qp.number());
    return;
  }
  lingering_.push_back({context_.now + context_.settings.linger, qp.number()});
  context_.timers.arm_by(linger_timer_, lingering_.front().until);
}

void Engine::erase_qp(uint32_t number) {
  recent_qp_ = nullptr;
  qps_.erase(number);
}

void Engine::silence(QueuePair& qp) {
  qp.silenced = true;
  qp.fail_all_tags({});
  settle();
  for (Plane& plane : context_.planes) {
    plane.replies.erase_if([&](const Reply& reply) {
      return wire::decode_connection(reply.body).source_qp == qp.number();
    });
  }
}

void Engine::end_lingering() {
  while (!lingering_.empty() && lingering_.front().until <= context_.now) {
    erase_qp(lingering_.pop_front().number);
  }
  if (!lingering_.empty()) context_.timers.arm(linger_timer_, lingering_.front().until);
}

void Engine::set_link(uint8_t plane, bool up) {
  if (std::exchange(context_.planes[plane].link_up, up) != up) on_planes_changed();
}

void Engine::set_drained(uint8_t plane, bool drained) {
  if (std::exchange(context_.planes[plane].drained, drained) != drained) on_planes_changed();
}

// In order of number, because the table's own order would make a simulation unrepeatable.
void Engine::on_planes_changed() {
  context_.refresh_planes();
  std::vector<QueuePair*> connected;
  for (const auto& [number, qp] : qps_) {
    if (qp->sender() != nullptr) connected.push_back(qp.get());
  }
  std::ranges::sort(connected, {}, &QueuePair::number);
  for (QueuePair* qp : connected) qp->sender()->on_planes_changed();
}

bool Engine::send_echo(const Path& path, const wire::Echo& echo) {
  if (path.plane >= context_.planes.size() || echo.payload.size() > context_.settings.max_mtu) {
    return false;
  }
  context_.reply({path.plane, {path.peer, context_.entropy.next()}}, context_.settings.ack_dscp,
                 echo, echo.payload.size());
  return true;
}

void Engine::settle() {
  while (Tag* tag = context_.unsettled.pop_front()) tag->settle();
  ud_.settle();
}

void Engine::run_timers() {
  context_.timers.advance(context_.now);
  settle();
}

size_t Engine::transmit(uint8_t plane, std::span<Datagram> burst) {
  settle();
  burst = burst.first(std::min(burst.size(), kMaxBurst));
  // UD has no congestion control, so it gets at most half of each burst.
  const size_t datagrams =
      ud_.has_output(plane) ? ud_.transmit(burst.first((burst.size() + 1) / 2)) : 0;
  burst = burst.subspan(datagrams);
  size_t count = write_replies(plane, burst);
  count += write_data(plane, burst.subspan(count));
  if (context_.settings.direct_ethernet) {
    std::ranges::for_each(burst.first(count), wire::fit_to_ethernet);
  } else if (context_.settings.mcrc) {
    for (const Datagram& datagram : burst.first(count)) {
      if (datagram.payload == nullptr) wire::seal(datagram.bytes());
    }
  }
  settle();
  return datagrams + count;
}

// Acknowledgments go first, so that an RNR-Cancel does not overtake the BRNR that it cancels; but
// an acknowledgment that was built early must not follow a newer one, which would make it stale.
size_t Engine::write_replies(uint8_t plane_index, std::span<Datagram> burst) {
  Plane& plane = context_.planes[plane_index];
  size_t count = 0;
  while (count < burst.size() && (!plane.replies.empty() || !plane.acks.empty())) {
    Datagram& out = burst[count];
    const bool reply_first =
        plane.acks.empty() ||
        (!plane.replies.empty() &&
         plane.replies.front().body[0] != static_cast<uint8_t>(wire::Opcode::kRnrCancel));
    if (reply_first) {
      Reply reply = plane.replies.pop_front();
      std::ranges::copy(reply.body, out.data);
      out.size = reply.body.size() + wire::kMcrcBytes;
      out.envelope = reply.envelope;
      if (reply.holds_memory()) context_.spare_bodies.push_back(std::move(reply.body));
      ++count;
    } else if (const OwedAck ack = plane.acks.pop_front();
               ack.receiver->write_ack(ack.flow, plane_index, out)) {
      ++count;
    }
  }
  return count;
}

size_t Engine::write_data(uint8_t plane_index, std::span<Datagram> burst) {
  Plane& plane = context_.planes[plane_index];
  std::array<OutboundMessage*, kMaxBurst> sources;
  size_t count = 0;
  while (count < burst.size()) {
    Turn turn = plane.scheduler.next_turn();
    if (turn.lane == nullptr) break;
    Sender& sender = *turn.lane->sender;
    while (count < burst.size() && turn.goes_on()) {
      sources[count] = sender.write_packet(turn, burst[count]);
      if (sources[count] != nullptr) ++count;
    }
    sender.end_turn(turn);
  }

  context_.counters.memory_faults += context_.copies.flush();
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) {
    if (sources[i]->withdrawn) empty_if_resent(burst[i]);
    if (sources[i]->faulted) {
      burst[i].payload = nullptr;
      sources[i]->tag->on_gather_failed(*sources[i]);
    } else if (kept++ != i) {
      std::swap(burst[kept - 1], burst[i]);
    }
  }
  return kept;
}

}  // namespace braid
