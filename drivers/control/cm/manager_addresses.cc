#include <algorithm>
#include <bit>

#include "drivers/common/refusal.h"
#include "drivers/control/cm/manager.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cm {
namespace {

using channel::CmEndpoint;
using device::Refusal;
using device::require;

constexpr uint16_t kFirstEphemeralPort = 32768;
constexpr uint16_t kEphemeralPorts = 28232;

bool is_localhost(const IpAddress& address) {
  return address == IpAddress::from_v4({127, 0, 0, 1}) || address == IpAddress::parse("::1");
}

}  // namespace

const IpAddress& Manager::first_address(const Id& id) const {
  return devices_.at(std::countr_zero(id.usable.to_ulong())).address.address;
}

void Manager::bind(Id& id, CmEndpoint endpoint) {
  require(id.stage == Stage::kNew && !id.handshake.has_begun(),
          "rdma_bind_addr: the id already has an address; bind a new one");
  if (is_localhost(endpoint.address)) endpoint.address = first_address(id);
  const auto has_it = [&](const PortSettings& port) {
    return port.address.address == endpoint.address && id.usable[&port - devices_.data()];
  };
  if (!endpoint.is_wildcard() && std::ranges::none_of(devices_, has_it)) {
    throw Refusal(EADDRNOTAVAIL,
                  format("rdma_bind_addr: none of this program's Braid devices has {}; use an "
                         "address that `braid status` shows, such as {}",
                         endpoint.address.to_string(), first_address(id).to_string()));
  }
  if (endpoint.port == 0) {
    endpoint.port = free_port(id, endpoint.address);
  } else if (!is_free(id, endpoint)) {
    throw Refusal(
        EADDRINUSE,
        format("rdma_bind_addr: another rdma_cm id has port {}; choose another port, or 0 for any",
               endpoint.port));
  }
  ports_.emplace(id.port_space, endpoint.port, id.handle);
  id.holds_port = true;
  id.local = endpoint;
  id.stage = Stage::kBound;
}

uint16_t Manager::free_port(const Id& id, const IpAddress& address) const {
  const uint32_t start = secure_random() % kEphemeralPorts;
  for (uint32_t tried = 0; tried < kEphemeralPorts; ++tried) {
    const uint16_t port = kFirstEphemeralPort + (start + tried) % kEphemeralPorts;
    if (is_free(id, {address, port})) return port;
  }
  throw Refusal(EADDRINUSE, format("all {} of rdma_cm's ephemeral ports are in use; destroy ids "
                                   "that are finished, or bind to ports below {}",
                                   kEphemeralPorts, kFirstEphemeralPort));
}

// Programs that have no device in common are not in each other's way.
bool Manager::is_free(const Id& id, const CmEndpoint& endpoint) const {
  const auto is_apart = [&](const auto& held) {
    const Id& other = ids_.at(std::get<2>(held));
    return (id.usable & other.usable).none() ||
           (!endpoint.is_wildcard() && !other.local.is_wildcard() &&
            endpoint.address != other.local.address);
  };
  return std::all_of(ports_.lower_bound({id.port_space, endpoint.port, 0}),
                     ports_.upper_bound({id.port_space, endpoint.port, UINT32_MAX}), is_apart);
}

// The device that has the address, or else one on its subnet, or else one with a gateway.
std::optional<size_t> Manager::route(const Id& id, const IpAddress& peer) const {
  std::optional<size_t> best;
  int best_rank = 0;
  for (size_t index = 0; index < devices_.size(); ++index) {
    const PortSettings& port = devices_[index];
    if (!id.usable[index] || !port.reaches(peer) ||
        (!id.local.is_wildcard() && id.local.address != port.address.address)) {
      continue;
    }
    const int rank =
        1 + (port.address.contains(peer) ? 1 : 0) + (port.address.address == peer ? 1 : 0);
    if (rank <= best_rank) continue;
    best = index;
    best_rank = rank;
  }
  return best;
}

void Manager::resolve_address(Id& id, CmEndpoint remote) {
  if (id.stage == Stage::kNew) bind(id, {});
  require(id.stage == Stage::kBound,
          "rdma_resolve_addr: the id is listening or has resolved an address; use a new one");
  if (remote.is_wildcard() || is_localhost(remote.address)) {
    remote.address = id.local.is_wildcard() ? first_address(id) : id.local.address;
  }
  const std::optional<size_t> device = route(id, remote.address);
  if (!device) {
    channels_.at(id.channel).events.extract(id.handle);  // Or they could pile up without end.
    id.raise(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH, {});
    return;
  }
  id.device = *device;
  id.local.address = devices_[*device].address.address;
  id.remote = remote;
  id.stage = Stage::kAddressResolved;
  id.raise(RDMA_CM_EVENT_ADDR_RESOLVED, 0, {});
}

void Manager::on_message(size_t device, const IpAddress& source, Bytes bytes, Nanos now) {
  if (bytes.size() < sizeof(Message)) return;
  const auto message = load<Message>(bytes.data());
  if (message.signature != Message::kSignature) return;
  if (Id* id = find_addressee(source, message)) {
    id->handshake.on_message(message, now);
    settle(*id);
  } else {
    on_stranger(device, source, message, now);
  }
}

Manager::Id* Manager::find_addressee(const IpAddress& source, const Message& message) {
  uint32_t handle = message.receiver;
  if (handle == 0) {
    const auto known = requests_.find({source.bytes, message.sender});
    if (known != requests_.end()) handle = known->second;
  }
  const auto found = ids_.find(handle);
  if (found == ids_.end()) return nullptr;
  Id& id = found->second;
  return id.handshake.has_begun() && id.remote.address == source ? &id : nullptr;
}

bool Manager::listens_on(const Id& id, size_t device) const {
  return id.stage == Stage::kListening && id.usable[device] &&
         (id.local.is_wildcard() || id.local.address == devices_[device].address.address);
}

std::vector<uint16_t> Manager::listening_ports(size_t device) const {
  std::vector<uint16_t> listening;
  for (const auto& [port_space, port, handle] : ports_) {
    if (listens_on(ids_.at(handle), device)) listening.push_back(port);
  }
  return listening;
}

Manager::Id* Manager::find_listener(size_t device, const Message& request) {
  const auto end = ports_.upper_bound({request.port_space, request.receiver_port, UINT32_MAX});
  for (auto held = ports_.lower_bound({request.port_space, request.receiver_port, 0}); held != end;
       ++held) {
    Id& id = ids_.at(std::get<2>(*held));
    if (listens_on(id, device)) return &id;
  }
  return nullptr;
}

void Manager::on_stranger(size_t device, const IpAddress& source, const Message& message,
                          Nanos now) {
  const auto send_answer = [&](Kind kind, Reason why) {
    Message reply = message.reversed(kind, why);
    send_(device, source, bytes_of(reply));
  };
  const auto answer = [&](Kind kind, Reason why) {
    if (strangers_.allows(now)) send_answer(kind, why);
  };
  if (message.kind == Kind::kDisconnect) answer(Kind::kDisconnected, Reason::kNone);
  if (message.kind == Kind::kReply) answer(Kind::kReject, Reason::kStale);
  if (message.sender == 0 || message.receiver != 0) return;

  Id* listener = find_listener(device, message);
  const Backlog::Request request{device, source, message};
  if (message.kind == Kind::kReject && listener != nullptr) {
    listener->backlog->withdraw(request.requester());
  }
  if (message.kind != Kind::kRequest && message.kind != Kind::kDatagramRequest) return;
  if (listener == nullptr) return answer(Kind::kReject, Reason::kNoListener);

  const Backlog::Arrival arrival = listener->backlog->add(request, now);
  if (arrival == Backlog::Arrival::kNoRoom) answer(Kind::kWait, Reason::kNone);
  // A request that waits is no stranger: as with an id, each repeat is answered.
  if (arrival == Backlog::Arrival::kRepeated) send_answer(Kind::kWait, Reason::kNone);
  admit_requests(*listener, now);
}

// A request stays in the backlog while there is no id for it. Its next repeat tries again.
void Manager::admit_requests(Id& listener, Nanos now) {
  for (;;) {
    device::Charge charge(listener.charge.account());
    if (ids_.size() >= kMaxIds || !charge.try_add(kCostOfId)) return;
    const std::optional<Backlog::Request> request = listener.backlog->next(now);
    if (!request) return;
    if (requests_.contains(request->requester())) continue;  // It was also sent to another port.

    Id& id = create_id(listener.owner, listener.channel, listener.port_space, std::move(charge));
    id.device = request->device;
    id.local = {devices_[id.device].address.address, listener.local.port};
    id.remote = {request->source, request->message.sender_port};
    id.listener = listener.handle;
    id.requester = request->message.sender;
    requests_[request->requester()] = id.handle;
    id.handshake.on_request(request->message, id.handle);
    listener.backlog->on_event_raised();
  }
}

}  // namespace braid::cm
