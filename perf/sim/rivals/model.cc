#include "perf/sim/rivals/model.h"

#include <cstring>

namespace braid::sim {
namespace {

struct Addressed {
  Flow* receiver;
  Header header;
};
static_assert(sizeof(Addressed) <= sizeof(Packet::headers));

}  // namespace

void Timer::set(Nanos deadline) {
  deadline_ = deadline;
  if (deadline >= event_at_) return;
  event_at_ = deadline;
  events_.schedule(deadline, *this);
}

void Timer::act(Packet* /*none*/) {
  if (events_.now() < event_at_) return;
  event_at_ = kNever;
  if (deadline_ > events_.now()) return set(deadline_);
  cancel();
  expire_();
}

Model::Model(const Scenario& scenario, Fabric& fabric, Application& application,
             uint32_t data_overhead, uint32_t control_bytes)
    : events(fabric.medium().events),
      mtu(scenario.fabric.mtu),
      medium_(fabric.medium()),
      application_(application),
      data_overhead_(data_overhead),
      control_bytes_(control_bytes),
      random_(scenario.seed, Purpose::kHosts),
      ports_(scenario.fabric.hosts()) {
  for (uint32_t host = 0; host < ports_.size(); ++host) {
    Port& port = ports_[host];
    port.model = this;
    port.link = &fabric.attach(host, 0, port);
    port.link->tell_on_resume(port);
  }
}

void Model::wake(uint32_t host, Flow& flow) {
  if (std::exchange(flow.has_turn, true)) return;
  ports_[host].turns.push_back(&flow);
  ports_[host].await_room();
}

void Model::Port::await_room() {
  if (!std::exchange(awaits_room, true)) model->events.schedule(link->free_at(), *this);
}

void Model::Port::act(Packet* packet) {
  if (packet != nullptr) {
    Addressed arrived;
    std::memcpy(static_cast<void*>(&arrived), packet->headers.data(), sizeof arrived);
    const bool marked = packet->marked;
    model->medium_.packets.release(packet);
    arrived.receiver->receive(arrived.header, marked);
    return;
  }
  // While the link is paused, the event that it owes this port is the one that resumes it.
  awaits_room = true;
  if (link->is_paused()) return;
  while (link->is_idle() && !turns.empty()) {
    Flow* flow = turns.pop_front();
    flow->has_turn = flow->transmit();
    if (flow->has_turn) turns.push_back(flow);
  }
  awaits_room = false;
  if (!turns.empty()) await_room();
}

void Model::emit(const Route& route, uint8_t priority, Flow& receiver, const Header& header) {
  Packet& packet = *medium_.packets.acquire();
  packet.from = route.hosts.from;
  packet.to = route.hosts.to;
  packet.is_data = header.payload_bytes > 0;
  packet.wire_bytes = packet.is_data ? wire_bytes(header.payload_bytes) : control_bytes_;
  packet.source_port = route.source_port;
  packet.priority = priority;
  packet.marked = false;
  packet.deepest_bytes = 0;
  const Addressed addressed{&receiver, header};
  std::memcpy(packet.headers.data(), &addressed, sizeof addressed);
  ++(packet.is_data ? counted.data_packets : counted.acks);
  ports_[route.hosts.from].link->send(&packet);
}

ConnectionId Model::add_connection() {
  accounts_.emplace_back();
  return accounts_.size() - 1;
}

uint64_t Model::add_message(ConnectionId connection, uint32_t parts) {
  Account& account = accounts_[connection];
  account.messages.push_back({parts, parts});
  return account.completed + account.messages.size() - 1;
}

void Model::count_delivered(ConnectionId connection, uint32_t bytes) {
  accounts_[connection].delivered_bytes += bytes;
  counted.delivered_bytes += bytes;
}

void Model::part_arrived(ConnectionId connection, uint64_t message) {
  Account& account = accounts_[connection];
  if (--account.messages[message - account.completed].unarrived_parts > 0) return;
  if (!application_.needs_order()) return application_.on_arrived(connection, message);
  while (account.arrived - account.completed < account.messages.size() &&
         account.messages[account.arrived - account.completed].unarrived_parts == 0) {
    application_.on_arrived(connection, account.arrived++);
  }
}

void Model::part_completed(ConnectionId connection, uint64_t message) {
  Account& account = accounts_[connection];
  if (--account.messages[message - account.completed].uncompleted_parts > 0) return;
  if (!application_.needs_order()) application_.on_completed(connection, message, true);
  while (!account.messages.empty() && account.messages.front().uncompleted_parts == 0) {
    account.messages.pop_front();
    const uint64_t oldest = account.completed++;
    if (application_.needs_order()) application_.on_completed(connection, oldest, true);
  }
}

}  // namespace braid::sim
