#include "drivers/control/cm/manager.h"

#include <algorithm>

#include "drivers/common/refusal.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cm {
namespace {

using channel::CmCall;
using channel::CmReport;
using device::require;
using Stage = Binding::Stage;
using Verb = CmCall::Verb;

constexpr Nanos kPauseOfTimers = 1ms;

// The program's time limit is for one step, and a handshake has several.
Nanos silence_limit_for(uint32_t limit_ms) {
  return std::clamp<Nanos>(4 * std::chrono::milliseconds(limit_ms), 1s, Handshake::kLongestWait);
}

}  // namespace

void Manager::Id::raise(rdma_cm_event_type event, int status, const channel::CmOffer& offer) {
  const uint32_t via = event == RDMA_CM_EVENT_CONNECT_REQUEST ? listener : 0;
  if (events != nullptr) events->push({handle, local, remote, event, status, via, 0, offer});
}

CmReport Manager::serve(Owner owner, const CmCall& call, Nanos now, Fd& pipe, DeviceSet devices,
                        const std::shared_ptr<device::Account>& account) {
  assert(thread_.is_current());
  switch (call.verb) {
    case Verb::kCreateChannel:
      return {create_channel(owner, pipe, account)};
    case Verb::kDestroyChannel:
      destroy_ids(channel_of(owner, call.handle), now);
      channels_.erase(call.handle);
      return {};
    case Verb::kTakeEvent:
      return take_event(channel_of(owner, call.handle), now);
    case Verb::kCreateId: {
      EventChannel& events = channel_of(owner, call.handle);
      Id& id = create_id(events, call.argument, device::Charge(account, kCostOfId));
      id.usable = devices;
      return {id.handle};
    }
    default:
      break;
  }
  const auto found = ids_.find(call.handle);
  require(found != ids_.end() && found->second.is_of(owner),
          "there is no such rdma_cm id: it, or its event channel, has been destroyed");
  Id& id = found->second;
  if (call.verb == Verb::kDestroyId) {
    destroy(id, now);
    return {};
  }
  apply(id, call, now);
  update_timer(id);
  return {id.handle, id.local, id.remote};
}

void Manager::apply(Id& id, const CmCall& call, Nanos now) {
  switch (call.verb) {
    case Verb::kMigrate:
      return migrate(id, channel_of(id.events->owner, call.argument));
    case Verb::kBind:
      return addresses_.bind(id, call.endpoint);
    case Verb::kResolveAddress:
      if (addresses_.resolve(id, call.endpoint)) return id.raise(RDMA_CM_EVENT_ADDR_RESOLVED);
      id.events->extract(id.handle);  // Or the errors of repeated calls would pile up without end.
      return id.raise(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
    case Verb::kResolveRoute:
      require(id.stage == Stage::kAddressResolved,
              "rdma_resolve_route: call it once, after RDMA_CM_EVENT_ADDR_RESOLVED");
      id.stage = Stage::kRouteResolved;
      id.handshake.silence_limit = silence_limit_for(call.argument);
      return id.raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
    case Verb::kListen:
      if (id.stage == Stage::kNew) addresses_.bind(id, {IpAddress::from_v4({})});
      if (id.stage == Stage::kListening) return;  // The first backlog stays.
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

EventChannel& Manager::channel_of(Owner owner, uint32_t handle) {
  const auto found = channels_.find(handle);
  require(found != channels_.end() && found->second.owner == owner,
          "there is no such rdma_cm event channel: it has been destroyed");
  return found->second;
}

uint32_t Manager::create_channel(Owner owner, Fd& pipe,
                                 const std::shared_ptr<device::Account>& account) {
  do {
    ++last_channel_;
  } while (last_channel_ == 0 || channels_.contains(last_channel_));
  channels_.try_emplace(last_channel_, owner, account, pipe);
  return last_channel_;
}

void Manager::destroy_ids(EventChannel& events, Nanos now) {
  while (!events.ids.empty()) destroy(ids_.at(*events.ids.begin()), now);
}

CmReport Manager::take_event(EventChannel& events, Nanos now) {
  const CmReport event = events.take();
  if (event.listener != 0) {
    Id& listener = ids_.at(event.listener);
    listener.backlog->on_event_taken();
    admit_requests(listener, now);
  }
  return event;
}

void Manager::release(Owner owner, Nanos now) {
  assert(thread_.is_current());
  for (auto& [handle, events] : channels_) {
    if (events.owner == owner) destroy_ids(events, now);
  }
  std::erase_if(channels_, [&](const auto& entry) { return entry.second.owner == owner; });
}

Manager::Id& Manager::create_id(EventChannel& events, uint16_t port_space, device::Charge charge) {
  if (ids_.size() >= kMaxIds) {
    throw device::Refusal(ENOMEM,
                          format("rdma_create_id: braidd holds its limit of {} ids, with those "
                                 "that ended in the last minute; destroy some, and wait",
                                 kMaxIds));
  }
  uint32_t handle = 0;
  while (handle == 0 || ids_.contains(handle)) handle = secure_random();
  events.ids.insert(handle);
  return ids_.try_emplace(handle, Binding{handle, port_space}, events, std::move(charge), send_)
      .first->second;
}

void Manager::migrate(Id& id, EventChannel& to) {
  if (&to == id.events) return;  // Or a request would go behind the later events of its id.
  for (const CmReport& event : id.events->extract(id.handle)) {
    to.push(event);
    if (event.handle != id.handle) migrate(ids_.at(event.handle), to);
  }
  to.ids.insert(id.events->ids.extract(id.handle));
  id.events = &to;
}

void Manager::destroy(Id& id, Nanos now) {
  EventChannel& events = *std::exchange(id.events, nullptr);
  events.ids.erase(id.handle);
  for (const CmReport& event : events.extract(id.handle)) {
    // A request that the program never saw is rejected with its listener.
    if (event.handle != id.handle) destroy(ids_.at(event.handle), now);
  }
  addresses_.unbind(id);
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
  update_timer(id);
}

void Manager::update_timer(Id& id) {
  timers_.erase({id.timer, id.handle});
  id.timer = std::min({id.handshake.deadline(), id.abandon_at, id.forget_at});
  if (id.timer != kNever) timers_.emplace(id.timer, id.handle);
}

Nanos Manager::next_deadline() const {
  return timers_.empty() ? kNever : std::max(timers_.begin()->first, timers_resume_at_);
}

void Manager::run_timers(Nanos now) {
  assert(thread_.is_current());
  while (next_deadline() <= now) {
    Id& id = ids_.at(timers_.begin()->second);
    if (id.forget_at <= now) {
      timers_.erase(timers_.begin());
      requests_.erase({id.remote.address.bytes, id.requester});
      ids_.erase(id.handle);
    } else if (!unprompted_.allows(now)) {
      timers_resume_at_ = now + kPauseOfTimers;
    } else {
      const bool abandons = std::exchange(id.abandon_at, kNever) != kNever;
      abandons ? id.handshake.abandon(now) : id.handshake.on_deadline(now);
      update_timer(id);
    }
  }
}

void Manager::on_message(size_t device, const IpAddress& source, Bytes bytes, Nanos now) {
  assert(thread_.is_current());
  if (bytes.size() < sizeof(Message)) return;
  const auto message = load<Message>(bytes.data());
  if (message.signature != Message::kSignature) return;
  if (Id* id = find_addressee(source, message)) {
    id->handshake.on_message(message, now);
    update_timer(*id);
  } else {
    on_unmatched(device, source, message, now);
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

void Manager::on_unmatched(size_t device, const IpAddress& source, const Message& message,
                           Nanos now) {
  const auto send_answer = [&](Kind kind, Reason why) {
    Message reply = message.reversed(kind, why);
    send_(device, source, bytes_of(reply));
  };
  const auto answer = [&](Kind kind, Reason why) {
    if (unmatched_.allows(now)) send_answer(kind, why);
  };
  if (message.kind == Kind::kDisconnect) answer(Kind::kDisconnected, Reason::kNone);
  if (message.kind == Kind::kReply) answer(Kind::kReject, Reason::kStale);
  if (message.sender == 0 || message.receiver != 0) return;

  Binding* bound = addresses_.find_listener(device, message.port_space, message.receiver_port);
  Id* listener = static_cast<Id*>(bound);
  const Backlog::Request request{device, source, message};
  if (message.kind == Kind::kReject && listener != nullptr) {
    listener->backlog->withdraw(request.requester());
  }
  if (message.kind != Kind::kRequest && message.kind != Kind::kDatagramRequest) return;
  if (listener == nullptr) return answer(Kind::kReject, Reason::kNoListener);

  const Backlog::Arrival arrival = listener->backlog->add(request, now);
  if (arrival == Backlog::Arrival::kNoRoom) answer(Kind::kWait, Reason::kNone);
  // A request in the backlog is known, so every repeat is answered, with no rate limit.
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
    if (requests_.contains(request->requester())) continue;  // A duplicate, to another port.

    Id& id = create_id(*listener.events, listener.port_space, std::move(charge));
    id.device = request->device;
    id.local = {addresses_.address_of(id.device), listener.local.port};
    id.remote = {request->source, request->message.sender_port};
    id.listener = listener.handle;
    id.requester = request->message.sender;
    requests_[request->requester()] = id.handle;
    id.handshake.on_request(request->message, id.handle);
    listener.backlog->on_event_raised();
  }
}

}  // namespace braid::cm
