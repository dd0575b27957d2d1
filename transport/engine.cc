#include "transport/engine.h"

#include <algorithm>

#include "transport/copy/spill.h"

namespace braid {
namespace {

// Takes the payload out of a read response that is being sent again, and returns whether the packet
// was one. Such a packet still draws the acknowledgment that a duplicate gets. A requester that
// lacks the packet cannot take it for data, and refuses it.
bool withdraw_payload(Datagram& datagram, OutboundMessage& message) {
  const wire::DataPacket packet = wire::decode_data(datagram.bytes());
  if (!packet.is_response() || !packet.retransmission || message.is_aborted()) return false;
  message.state = OutboundMessage::State::kWithdrawn;
  datagram.size -= packet.payload.size();
  std::ranges::fill(datagram.bytes().last(packet.padding), 0);
  return true;
}

}  // namespace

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

void Engine::set_link(uint8_t plane, bool up) {
  if (std::exchange(context_.planes[plane].link_up, up) != up) on_planes_changed();
}

void Engine::set_drained(uint8_t plane, bool drained) {
  if (std::exchange(context_.planes[plane].drained, drained) != drained) on_planes_changed();
}

void Engine::on_planes_changed() {
  context_.refresh_planes();
  for (QueuePair* qp : qps_.connected()) qp->sender()->on_planes_changed();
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

void Engine::begin_burst(uint8_t plane) {
  settle();
  context_.batch_pool.direction = Batch::Direction::kReceive;
  context_.batch_pool.plane = plane;
}

bool Engine::accept(const Datagram& packet) {
  if (packet.envelope.service == Service::kRoce) return ud_.accept(packet);
  return dispatcher_.dispatch(packet, {context_.batch_pool.plane, packet.envelope});
}

// Every tag that has accepted a packet of this burst is unsettled.
void Engine::end_burst() {
  for (Tag* tag = context_.unsettled.front(); tag != nullptr; tag = tag->unsettled_link.next()) {
    tag->execute();
  }
  submit_batches();
}

size_t Engine::plan(uint8_t plane, std::span<Datagram> buffers) {
  settle();
  context_.batch_pool.direction = Batch::Direction::kTransmit;
  context_.batch_pool.plane = plane;
  buffers = buffers.first(std::min(buffers.size(), kMaxBurst));
  // UD has no congestion control, so it gets at most half of each burst.
  size_t count = ud_.has_output(plane) ? ud_.plan(buffers.first((buffers.size() + 1) / 2)) : 0;
  count += write_replies(plane, buffers.subspan(count));
  count += write_spilled(plane, buffers.subspan(count));
  count += write_data(plane, buffers.subspan(count));
  submit_batches();
  return count;
}

void Engine::submit_batches() {
  for (BatchQueue* next = context_.batch_pool.busy.front(); next != nullptr;) {
    std::exchange(next, next->busy_link.next())->submit(context_.now);
  }
}

void Engine::on_late(const Batch& batch) {
  for (const Batch::Source& source : batch.sources) {
    if (source.sent != nullptr) source.flow->tracker.begin_load(*source.sent);
  }
}

void Engine::retire(Batch& batch) {
  if (batch.has_failures) {
    for (const Copy& copy : batch.copies) {
      if (copy.failed && copy.mover != nullptr) ++context_.counters.memory_faults;
      if (copy.failed && copy.owner != nullptr) copy.owner->on_copy_failed(copy.sequence);
    }
  }
  for (const Batch::Arrival& arrival : batch.arrivals) arrival.receiver->commit(arrival);
  for (const Batch::UdArrival& arrival : batch.ud_arrivals) arrival.qp->finish_receive(arrival.csn);
  for (size_t index = 0; index < batch.sources.size(); ++index) {
    const Batch::Source& source = batch.sources[index];
    Datagram& packet = batch.datagrams[index];
    if (batch.is_late && source.sent != nullptr) {
      source.flow->lane->sender->on_loaded(*source.flow, *source.sent, packet);
    }
    const bool failed = batch.has_failures && batch.has_failed_load(index);
    if (source.ud_qp != nullptr) {
      if (!source.ud_qp->finish_send(failed)) packet.data = nullptr;
    } else if (failed && !withdraw_payload(packet, *source.message)) {
      source.message->tag->on_load_failed(*source.message);
      packet.data = nullptr;
    }
  }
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
      out.size = reply.body.size();
      out.envelope = reply.envelope;
      if (reply.holds_memory()) context_.spare_bodies.push_back(std::move(reply.body));
    } else if (const OwedAck ack = plane.acks.pop_front();
               !ack.receiver->write_ack(ack.flow, plane_index, out)) {
      continue;
    }
    context_.own_batches.open_batch().add_packet(burst[count++]);
  }
  return count;
}

size_t Engine::write_spilled(uint8_t plane, std::span<Datagram> burst) {
  List<Batch>& spilled = context_.planes[plane].spilled;
  size_t count = 0;
  while (!spilled.empty() && count < burst.size()) {
    count += refill(*spilled.front(), burst.subspan(count));
    if (spilled.front()->unbuffered == 0) spilled.pop_front();
  }
  return count;
}

size_t Engine::write_data(uint8_t plane, std::span<Datagram> burst) {
  size_t count = 0;
  while (count < burst.size()) {
    Turn turn = context_.planes[plane].scheduler.next_turn();
    if (turn.lane == nullptr) break;
    Sender& sender = *turn.lane->sender;
    while (count < burst.size() && turn.goes_on()) {
      if (sender.write_packet(turn, burst[count])) ++count;
    }
    sender.end_turn(turn);
  }
  return count;
}

}  // namespace braid
