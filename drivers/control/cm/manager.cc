// What programs ask for. manager_addresses.cc has ports, routes and what arrives from the wire.

#include "drivers/control/cm/manager.h"

#include <sys/socket.h>

#include <algorithm>

#include "drivers/common/refusal.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cm {
namespace {

using channel::CmCall;
using channel::CmReport;
using device::require;
using Verb = CmCall::Verb;

constexpr Nanos kPauseOfTimers = 1ms;

// The program's limit is meant for one step, and there are several.
Nanos patience_for(uint32_t limit_ms) {
  return std::clamp<Nanos>(4 * std::chrono::milliseconds(limit_ms), 1s, Handshake::kLongestWait);
}

}  // namespace

Manager::Manager(const std::vector<device::DeviceSettings>& devices, Send send)
    : send_(std::move(send)) {
  for (const device::DeviceSettings& device : devices)
    devices_.push_back(device.planes.front().port);
}

void Manager::Id::send(const Message& message) {
  Message copy = message;
  manager.send_(device, remote.address, bytes_of(copy));
}

void Manager::Id::raise(rdma_cm_event_type event, int status, const channel::CmOffer& offer) {
  if (owner == nullptr) return;
  const uint32_t via = event == RDMA_CM_EVENT_CONNECT_REQUEST ? listener : 0;
  manager.channels_.at(channel).events.push({handle, local, remote, event, status, via, 0, offer});
}

CmReport Manager::serve(Owner owner, const CmCall& call, Nanos now, Fd& pipe, DeviceSet devices,
                        const std::shared_ptr<device::Account>& account) {
  switch (call.verb) {
    case Verb::kCreateChannel:
      return {create_channel(owner, pipe, account)};
    case Verb::kDestroyChannel:
      channel_of(owner, call.handle);
      destroy_channel(call.handle, now);
      return {};
    case Verb::kTakeEvent:
      return take_event(channel_of(owner, call.handle), now);
    case Verb::kCreateId: {
      channel_of(owner, call.handle);
      Id& id = create_id(owner, call.handle, call.argument, device::Charge(account, kCostOfId));
      id.usable = devices;
      return {id.handle};
    }
    default:
      break;
  }
  const auto found = ids_.find(call.handle);
  require(found != ids_.end() && found->second.owner == owner,
          "there is no such rdma_cm id: it, or its event channel, has been destroyed");
  Id& id = found->second;
  if (call.verb == Verb::kDestroyId) {
    destroy(id, now);
    return {};
  }
  apply(id, call, now);
  settle(id);
  return {id.handle, id.local, id.remote};
}

void Manager::apply(Id& id, const CmCall& call, Nanos now) {
  switch (call.verb) {
    case Verb::kMigrate:
      return migrate(id, call.argument);
    case Verb::kBind:
      return bind(id, call.endpoint);
    case Verb::kResolveAddress:
      return resolve_address(id, call.endpoint);
    case Verb::kResolveRoute:
      require(id.stage == Stage::kAddressResolved,
              "rdma_resolve_route: call it once, after RDMA_CM_EVENT_ADDR_RESOLVED");
      id.stage = Stage::kRouteResolved;
      id.handshake.patience = patience_for(call.argument);
      return id.raise(RDMA_CM_EVENT_ROUTE_RESOLVED, 0, {});
    case Verb::kListen:
      if (id.stage == Stage::kNew) bind(id, {IpAddress::from_v4({})});
      if (id.stage == Stage::kListening) return;  // It keeps its first backlog.
      require(id.stage == Stage::kBound,
              "rdma_listen: the id has resolved an address or has a request; listen on a new one");
      id.stage = Stage::kListening;
      id.backlog = std::make_unique<Backlog>(call.argument, id.charge.account());
      return;
    case Verb::kConnect:
      require(
          id.stage == Stage::kRouteResolved,
          "rdma_connect: the id has no route; call rdma_resolve_addr and rdma_resolve_route first");
      return id.handshake.connect(
          {.kind = call.argument != 0 ? Kind::kDatagramRequest : Kind::kRequest,
           .sender = id.handle,
           .port_space = id.port_space,
           .sender_port = id.local.port,
           .receiver_port = id.remote.port,
           .offer = call.offer},
          now);
    case Verb::kAccept:
      return id.handshake.accept(call.offer, now);
    case Verb::kReject:
      return id.handshake.reject(call.offer);
    case Verb::kEstablish:
      return id.handshake.establish();
    case Verb::kDisconnect:
      return id.handshake.disconnect(now);
    default:
      throw device::Refusal(
          EOPNOTSUPP,
          "braidd does not know this rdma_cm request; use the librdmacm that came with it");
  }
}

Manager::Channel& Manager::channel_of(Owner owner, uint32_t handle) {
  const auto found = channels_.find(handle);
  require(found != channels_.end() && found->second.owner == owner,
          "there is no such rdma_cm event channel: it has been destroyed");
  return found->second;
}

uint32_t Manager::create_channel(Owner owner, Fd& pipe,
                                 const std::shared_ptr<device::Account>& account) {
  device::Charge charge(account, {.descriptors = 1});
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  Fd writer(ends[0]);
  pipe = Fd(ends[1]);
  shutdown(writer.get(), SHUT_RD);
  do {
    ++last_channel_;
  } while (last_channel_ == 0 || channels_.contains(last_channel_));
  channels_.emplace(last_channel_,
                    Channel{owner, std::move(charge), EventChannel(std::move(writer))});
  return last_channel_;
}

void Manager::destroy_channel(uint32_t handle, Nanos now) {
  const std::set<uint32_t>& ids = channels_.at(handle).ids;
  while (!ids.empty()) destroy(ids_.at(*ids.begin()), now);
  channels_.erase(handle);
}

CmReport Manager::take_event(Channel& channel, Nanos now) {
  const CmReport event = channel.events.take();
  if (event.listener != 0) {
    Id& listener = ids_.at(event.listener);
    listener.backlog->on_event_taken();
    admit_requests(listener, now);
  }
  return event;
}

void Manager::release(Owner owner, Nanos now) {
  for (auto next = channels_.begin(); next != channels_.end();) {
    const auto& [handle, channel] = *next++;
    if (channel.owner == owner) destroy_channel(handle, now);
  }
}

Manager::Id& Manager::create_id(Owner owner, uint32_t channel, uint16_t port_space,
                                device::Charge charge) {
  if (ids_.size() >= kMaxIds) {
    throw device::Refusal(ENOMEM,
                          format("rdma_create_id: braidd holds its limit of {} ids, with those "
                                 "that ended in the last minute; destroy some, and wait",
                                 kMaxIds));
  }
  uint32_t handle = 0;
  while (handle == 0 || ids_.contains(handle)) handle = secure_random();
  Id& id = ids_.try_emplace(handle, *this, handle).first->second;
  id.charge = std::move(charge);
  id.owner = owner;
  id.channel = channel;
  id.port_space = port_space;
  channels_.at(channel).ids.insert(handle);
  return id;
}

void Manager::migrate(Id& id, uint32_t channel) {
  EventChannel& to = channel_of(id.owner, channel).events;
  if (channel == id.channel) return;  // Or a request would go behind the later events of its id.
  for (const CmReport& event : channels_.at(id.channel).events.extract(id.handle)) {
    to.push(event);
    if (event.handle != id.handle) migrate(ids_.at(event.handle), channel);
  }
  channels_.at(channel).ids.insert(channels_.at(id.channel).ids.extract(id.handle));
  id.channel = channel;
}

void Manager::destroy(Id& id, Nanos now) {
  id.owner = nullptr;
  channels_.at(id.channel).ids.erase(id.handle);
  for (const CmReport& event : channels_.at(id.channel).events.extract(id.handle)) {
    // A request that the program never saw is rejected with its listener.
    if (event.handle != id.handle) {
      destroy(ids_.at(event.handle), now);
    }
  }
  if (id.holds_port) ports_.erase({id.port_space, id.local.port, id.handle});
  if (!id.handshake.has_begun()) {
    ids_.erase(id.handle);
    return;
  }
  if (unprompted_.allows(now)) {
    id.handshake.abandon(now);
  } else {
    id.abandon_at = now;
  }
  id.forget_at = now + Handshake::kLongestWait;
  settle(id);
}

// Brings the id's timer into line with whatever has just happened to it.
void Manager::settle(Id& id) {
  timers_.erase({id.timer, id.handle});
  id.timer = std::min({id.handshake.deadline(), id.abandon_at, id.forget_at});
  if (id.timer != kNever) timers_.emplace(id.timer, id.handle);
}

Nanos Manager::next_deadline() const {
  return timers_.empty() ? kNever : std::max(timers_.begin()->first, timers_resume_at_);
}

void Manager::run_timers(Nanos now) {
  while (next_deadline() <= now) {
    Id& id = ids_.at(timers_.begin()->second);
    if (id.forget_at <= now) {
      timers_.erase(timers_.begin());
      requests_.erase({id.remote.address.bytes, id.requester});
      ids_.erase(id.handle);
    } else if (!unprompted_.allows(now)) {
      timers_resume_at_ = now + kPauseOfTimers;
    } else {
      const bool was_left = std::exchange(id.abandon_at, kNever) != kNever;
      was_left ? id.handshake.abandon(now) : id.handshake.on_deadline(now);
      settle(id);
    }
  }
}

}  // namespace braid::cm
