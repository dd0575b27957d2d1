// Event channels.

#include <sys/socket.h>

#include "drivers/shim/rdmacm/id.h"

namespace braid::shim::cm {
namespace {

struct Event {
  rdma_cm_event cm{};
  Id* counted_in = nullptr;  // This id cannot be destroyed until the event is acknowledged.
  CmOffer offer{};
};

/// A copy of what a waiting thread needs of its channel.
struct Source {
  const rdma_event_channel* address;  // Only to compare.
  uint32_t handle;
  int pipe;
};

uint8_t private_bytes(const Id& id, rdma_cm_event_type type) {
  using namespace channel;
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    return id.is_datagram() ? kDatagramConnectDataBytes : kConnectDataBytes;
  }
  if (id.is_datagram()) return type >= RDMA_CM_EVENT_UNREACHABLE ? kDatagramAnswerDataBytes : 0;
  if (type == RDMA_CM_EVENT_REJECTED) return kRejectDataBytes;
  return type == RDMA_CM_EVENT_CONNECT_RESPONSE ? kAcceptDataBytes : 0;
}

void describe_offer(const Id& id, Event& event) {
  const CmOffer& offer = event.offer;
  const uint8_t length = private_bytes(id, event.cm.event);
  const void* data = length > 0 ? offer.private_data.data() : nullptr;
  if (id.is_datagram()) {
    event.cm.param.ud = {data,
                         length,
                         {.grh = {.dgid = id.path.dgid, .hop_limit = id.path.hop_limit},
                          .is_global = 1,
                          .port_num = 1},
                         offer.qp_number,
                         RDMA_UDP_QKEY};
    return;
  }
  // The reads that the peer may start are those that we must answer.
  event.cm.param.conn = {data,
                         length,
                         offer.initiator_depth,
                         offer.responder_resources,
                         offer.flow_control,
                         offer.retry_count,
                         offer.rnr_retry_count,
                         offer.srq,
                         offer.qp_number};
}

Id* add_requested(Process& process, const Id& listener, const CmReport& report) {
  Owned<Id> id = make_id(process, listener.cm.ps, listener.cm.qp_type, listener.cm.context);
  if (id == nullptr || id->adopt(report) != 0) return nullptr;
  id->handle = report.handle;
  id->cm.channel = listener.cm.channel;
  id->is_passive = true;
  id->ours.retry_count = report.offer.retry_count;
  id->ours.timeout = report.offer.timeout;
  id->ours.responder_resources = report.offer.initiator_depth;
  id->ours.initiator_depth = report.offer.responder_resources;
  process.add(*id);
  return id.release();
}

// Gives each id one DEVICE_REMOVAL, as when a NIC is unplugged. Its status fails a blocking call.
int take_removal(Process& process, Source channel, Event& event) {
  for (Id* id : process.ids) {
    for (; id != nullptr; id = id->next) {
      if (id->cm.channel != channel.address || std::exchange(id->was_removed, true)) continue;
      ++id->events_out;
      event = {{&id->cm, nullptr, RDMA_CM_EVENT_DEVICE_REMOVAL, -ENODEV}, id};
      return 0;
    }
  }
  return refuse_without_daemon();
}

/// Leaves `event.counted_in` null when there was nothing for the program. Returns an errno.
int take(Process& process, Source channel, Event& event) {
  const NoCancellation uninterrupted;
  const Lock lock(process.mutex);
  const auto taken = process.daemon.call_quietly(CmCall{Verb::kTakeEvent, channel.handle});
  if (taken.error == EIO) return take_removal(process, channel, event);
  if (taken.error != 0) return taken.error;
  const CmReport& report = taken.reply;
  char token = 0;
  if (report.take_token != 0 && read(channel.pipe, &token, 1) < 0) return errno;

  const bool is_request = report.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  Id* known = process.find(is_request ? report.listener : report.handle);
  Id* id = is_request && known != nullptr ? add_requested(process, *known, report) : known;
  if (id == nullptr) {
    if (is_request) process.daemon.call(CmCall{Verb::kDestroyId, report.handle});
    return 0;
  }
  if (is_request || report.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    id->theirs = report.offer;
    id->has_peer_offer = true;
  }
  if (is_request || report.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    id->cm.route.path_rec = &id->path;
    id->cm.route.num_paths = 1;
  }
  ++known->events_out;
  event = {{&id->cm, is_request ? &known->cm : nullptr, report.event, report.status},
           known,
           report.offer};
  describe_offer(*id, event);
  return 0;
}

// Like a read of the kernel's channel, it honours O_NONBLOCK and SA_RESTART, and can be cancelled.
int await_token(int fd) {
  char token = 0;
  return recv(fd, &token, 1, MSG_PEEK) < 0 ? errno : 0;
}

/// Lets the event's id be destroyed, which another thread may then do at once.
void stop_counting(Event& event) {
  Process& process = *event.counted_in->process;
  const Lock lock(process.mutex);
  --std::exchange(event.counted_in, nullptr)->events_out;
  pthread_cond_broadcast(&process.acknowledged);
}

/// What to do about a connection that could not be made. Null for other events, and for the peer
/// program's own rejections.
const char* advice_for(const rdma_cm_event& event) {
  constexpr int kNoListener = 8;
  if (event.event == RDMA_CM_EVENT_ADDR_ERROR) {
    return "rdma_cm: no Braid device has a route to the address; use one on a subnet that `braid "
           "status` shows, or give the port a gateway in braidd.yaml";
  }
  if (event.event != RDMA_CM_EVENT_UNREACHABLE && event.event != RDMA_CM_EVENT_REJECTED)
    return nullptr;
  if (event.status == kNoListener) {
    return "rdma_cm: nothing listens at the peer's address and port; start the server first, under "
           "`braid run`";
  }
  if (event.status == -ETIMEDOUT) {
    return "rdma_cm: the peer's braidd was silent for four times rdma_resolve_route's timeout_ms, "
           "or its program for 60 s; try `braid ping`";
  }
  return nullptr;
}

// Moves the QP as the event requires, before the program sees the event.
void act_on(rdma_cm_event& event) {
  const NoCancellation uninterrupted;
  if (const char* advice = advice_for(event)) explain_once(advice);
  Id& id = Id::of(event.id);
  if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id.cm.qp != nullptr) {
    event.status = -finish_connecting(id);
    event.event = event.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
  } else if (event.event == RDMA_CM_EVENT_REJECTED && !id.is_datagram()) {
    move_qp(id, IBV_QPS_ERR);
  }
}

}  // namespace

}  // namespace braid::shim::cm

using namespace braid;
using namespace braid::shim;
using namespace braid::shim::cm;

rdma_event_channel* rdma_create_event_channel() {
  Process* process = Process::get();
  if (process == nullptr) return nullptr;
  Owned<Channel> made = make<Channel>();
  if (made == nullptr) return null_with(ENOMEM);
  auto created = process->daemon.call(CmCall{Verb::kCreateChannel});
  if (created.error != 0) return null_with(created.error);
  made->process = process;
  made->handle = created.reply.handle;
  made->pipe = std::move(created.fds[0]);
  made->cm.fd = made->pipe.get();
  return &made.release()->cm;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const Owned<Channel> own(&Channel::of(channel));
  own->process->daemon.call(CmCall{Verb::kDestroyChannel, own->handle});
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  Process* process = Channel::of(channel).process;
  if (process->daemon.is_inherited()) return status(refuse_inherited());
  const Source source{channel, Channel::of(channel).handle, channel->fd};
  Owned<Event> taken;  // Null while it waits, since cancelling the thread would not free it.
  while (taken == nullptr) {
    int error = await_token(source.pipe);
    if (error == 0) {
      taken = make<Event>();
      error = taken != nullptr ? take(*process, source, *taken) : ENOMEM;
      if (taken != nullptr && taken->counted_in == nullptr) taken.reset();
    }
    // Another thread has destroyed the channel, as rping does. The kernel's channel would then
    // never wake this thread, and programs take an error here as fatal. So it sleeps for ever.
    if (error == EINVAL || error == EBADF) {
      for (;;) pause();
    }
    if (error != 0) return minus_one_with(error);
  }
  act_on(taken->cm);
  *event = &taken.release()->cm;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event == nullptr) return status(refuse(EINVAL, "rdma_ack_cm_event: the event is null"));
  const Owned<Event> own(reinterpret_cast<Event*>(event));
  const Id* id = own->counted_in;
  if (id != nullptr && !id->process->daemon.is_inherited()) stop_counting(*own);
  return 0;
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  const Id& listener = Id::of(listen);
  if (!listener.is_blocking) {
    return status(
        refuse(EINVAL, "rdma_get_request: the id has an event channel; use rdma_get_cm_event"));
  }
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(listen->channel, &event) != 0) return -1;
  if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    rdma_ack_cm_event(event);
    return status(refuse_without_daemon());
  }

  std::optional<ibv_qp_init_attr> init = listener.endpoint_qp;
  ibv_pd* pd = listen->pd;
  // The new id keeps the event unacknowledged, which must not block destroying the listener.
  stop_counting(*reinterpret_cast<Event*>(event));
  rdma_cm_id* requested = event->id;
  requested->event = event;
  if (rdma_migrate_id(requested, nullptr) != 0 ||
      (init && rdma_create_qp(requested, pd, &*init) != 0)) {
    const int error = errno;
    rdma_destroy_id(requested);
    return minus_one_with(error);
  }
  *id = requested;
  return 0;
}

const char* rdma_event_str(rdma_cm_event_type event) {
#define NAME(suffix) "RDMA_CM_EVENT_" #suffix
  static constexpr std::array kNames{
      NAME(ADDR_RESOLVED),   NAME(ADDR_ERROR),       NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR),
      NAME(CONNECT_REQUEST), NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR),  NAME(UNREACHABLE),
      NAME(REJECTED),        NAME(ESTABLISHED),      NAME(DISCONNECTED),   NAME(DEVICE_REMOVAL),
      NAME(MULTICAST_JOIN),  NAME(MULTICAST_ERROR),  NAME(ADDR_CHANGE),    NAME(TIMEWAIT_EXIT)};
#undef NAME
  const auto index = static_cast<size_t>(event);
  return index < kNames.size() ? kNames[index] : "an unknown event";
}
