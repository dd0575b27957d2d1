// Ids and their addresses.

#include "drivers/shim/rdmacm/id.h"

#include <netinet/in.h>
#include <sys/random.h>

#include <bit>

namespace braid::shim::cm {
namespace {

using channel::CmEndpoint;

constexpr uint8_t kDefaultTimeout = 19;  // About two seconds for each try.

int endpoint_of(const sockaddr* address, CmEndpoint& endpoint) {
  if (address == nullptr)
    return refuse(EINVAL, "rdma_cm needs an address here, and was given null");
  const auto* bytes = reinterpret_cast<const uint8_t*>(address);
  if (address->sa_family == AF_INET) {
    const auto v4 = load<sockaddr_in>(bytes);
    endpoint = {IpAddress::from_v4(std::bit_cast<IpAddress::V4>(v4.sin_addr)), ntohs(v4.sin_port)};
  } else if (address->sa_family == AF_INET6) {
    const auto v6 = load<sockaddr_in6>(bytes);
    endpoint = {std::bit_cast<IpAddress>(v6.sin6_addr), ntohs(v6.sin6_port)};
  } else {
    return refuse(EAFNOSUPPORT,
                  "rdma_cm on Braid has no address family %d; use AF_INET or AF_INET6",
                  address->sa_family);
  }
  return 0;
}

void describe(const CmEndpoint& endpoint, sockaddr_storage& address) {
  if (endpoint.address.is_v4()) {
    copy_sized(
        &address, sizeof address,
        sockaddr_in{AF_INET, htons(endpoint.port), std::bit_cast<in_addr>(endpoint.address.v4())});
  } else {
    copy_sized(
        &address, sizeof address,
        sockaddr_in6{AF_INET6, htons(endpoint.port), 0, std::bit_cast<in6_addr>(endpoint.address)});
  }
}

int call_with(rdma_cm_id* id, Verb verb, const sockaddr* address) {
  CmCall request{verb};
  const int error = endpoint_of(address, request.endpoint);
  return error != 0 ? error : Id::of(id).call(request);
}

void await_acknowledgments(Process& process, const Id& id) {
  while (id.events_out > 0) pthread_cond_wait(&process.acknowledged, &process.mutex);
}

}  // namespace

int refuse_without_daemon() {
  return refuse(
      ENODEV,
      "braidd has stopped, and its rdma_cm ids with it; once it is back, make a new event channel");
}

int refuse_without_device(const char* call) {
  return refuse(EINVAL,
                "%s: the id has no device yet; resolve an address, or bind it to a device's", call);
}

int refuse_inherited() {
  return refuse(EBADF,
                "an rdma_cm channel cannot be used in the child of a fork, nor can its ids; make "
                "new ones there");
}

Owned<Id> make_id(Process& process, rdma_port_space port_space, ibv_qp_type qp_type,
                  void* context) {
  Owned<Id> id = make<Id>();
  if (id == nullptr) return id;
  id->process = &process;
  id->cm.context = context;
  id->cm.ps = port_space;
  id->cm.qp_type = qp_type;
  uint32_t psn = 0;
  if (getrandom(&psn, sizeof psn, 0) > 0) id->ours.psn = psn & channel::kQpNumberMask;
  id->ours.timeout = kDefaultTimeout;
  id->ours.responder_resources = id->ours.initiator_depth = channel::kMaxReads;
  id->ours.retry_count = id->ours.rnr_retry_count = 7;
  return id;
}

int Id::call(CmCall request) {
  if (process->daemon.is_inherited()) return refuse_inherited();
  request.handle = handle;
  // Held so that another thread cannot take the call's event before the reply has been adopted.
  const Lock lock(process->mutex);
  const auto outcome = process->daemon.call(request);
  if (outcome.error == EIO) return refuse_without_daemon();
  return outcome.error != 0 ? outcome.error : adopt(outcome.reply);
}

int Id::complete() {
  if (!is_blocking) return 0;
  if (cm.event != nullptr) rdma_ack_cm_event(std::exchange(cm.event, nullptr));
  if (rdma_get_cm_event(cm.channel, &cm.event) != 0) return errno;
  // A positive status is the peer's reason for saying no.
  return cm.event->status > 0 ? ECONNREFUSED : -cm.event->status;
}

int Id::adopt(const CmReport& report) {
  rdma_addr& address = cm.route.addr;
  if (report.local.port != 0) describe(report.local, address.src_storage);
  if (!report.remote.is_wildcard()) {
    describe(report.remote, address.dst_storage);
    path.dgid = address.addr.ibaddr.dgid = std::bit_cast<ibv_gid>(report.remote.address);
  }
  if (device != nullptr || report.local.is_wildcard()) return 0;

  device = process->device_with(report.local.address);
  ibv_port_attr port{};
  if (device == nullptr || ibv_query_port(device->context, 1, &port) != 0) {
    return refuse(ENODEV,
                  "rdma_cm could not open the device that has the id's address; see the lines "
                  "above, or `braid doctor`");
  }
  cm.verbs = device->context;
  cm.port_num = 1;
  if (cm.pd == nullptr) cm.pd = device->default_pd;
  path.sgid = address.addr.ibaddr.sgid = device->gid;
  path.pkey = address.addr.ibaddr.pkey = UINT16_MAX;
  path.mtu = ours.mtu = port.active_mtu;
  path.hop_limit = 64;
  path.reversible = 1;
  return 0;
}

}  // namespace braid::shim::cm

using namespace braid;
using namespace braid::shim;
using namespace braid::shim::cm;

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  if (ps != RDMA_PS_TCP && ps != RDMA_PS_UDP && ps != RDMA_PS_IB && ps != RDMA_PS_IPOIB) {
    return status(refuse(
        EINVAL, "rdma_create_id: there is no port space %#x; use RDMA_PS_TCP or RDMA_PS_UDP", ps));
  }
  Process* process = channel != nullptr ? Channel::of(channel).process : Process::get();
  if (process == nullptr) return -1;
  if (process->daemon.is_inherited()) return status(refuse_inherited());
  const bool datagram = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB;
  Owned<Id> made = make_id(*process, ps, datagram ? IBV_QPT_UD : IBV_QPT_RC, context);
  if (made == nullptr) return minus_one_with(ENOMEM);
  made->is_blocking = channel == nullptr;
  made->cm.channel = channel != nullptr ? channel : rdma_create_event_channel();
  if (made->cm.channel == nullptr) return -1;

  const auto created = process->daemon.call(
      CmCall{Verb::kCreateId, Channel::of(made->cm.channel).handle, static_cast<uint32_t>(ps)});
  if (created.error != 0) {
    if (made->is_blocking) rdma_destroy_event_channel(made->cm.channel);
    return minus_one_with(created.error == EIO ? refuse_without_daemon() : created.error);
  }
  made->handle = created.reply.handle;
  const Lock lock(process->mutex);
  process->add(*made);
  *id = &made.release()->cm;
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  const Owned<Id> own(&Id::of(id));
  if (id->event != nullptr) rdma_ack_cm_event(id->event);
  if (Process* process = own->process; !process->daemon.is_inherited()) {
    const Lock lock(process->mutex);
    process->daemon.call_quietly(CmCall{Verb::kDestroyId, own->handle});
    process->remove(*own);
    await_acknowledgments(*process, *own);
  }
  if (own->is_blocking) rdma_destroy_event_channel(id->channel);
  return 0;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  Id& own = Id::of(id);
  if (own.is_blocking && channel == nullptr) {
    return status(
        refuse(EINVAL, "rdma_migrate_id: the id is blocking already; give it an event channel"));
  }
  if (channel != nullptr && Channel::of(channel).process != own.process) {
    return status(refuse(ENODEV,
                         "rdma_migrate_id: a fork or a restart of braidd lies between the id and "
                         "the channel; make a new id"));
  }
  rdma_event_channel* to = channel != nullptr ? channel : rdma_create_event_channel();
  if (to == nullptr) return -1;
  if (const int error = own.call({Verb::kMigrate, 0, Channel::of(to).handle})) {
    if (channel == nullptr) rdma_destroy_event_channel(to);
    return minus_one_with(error);
  }
  if (own.is_blocking) {
    if (id->event != nullptr) rdma_ack_cm_event(std::exchange(id->event, nullptr));
    rdma_destroy_event_channel(id->channel);
  }
  Process& process = *own.process;
  const Lock lock(process.mutex);
  id->channel = to;
  own.is_blocking = channel == nullptr;
  await_acknowledgments(process, own);
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return status(call_with(id, Verb::kBind, addr));
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  const bool binds =
      src_addr != nullptr && src_addr->sa_family != AF_UNSPEC && rdma_get_src_port(id) == 0;
  int error = binds ? call_with(id, Verb::kBind, src_addr) : 0;
  if (error == 0) error = call_with(id, Verb::kResolveAddress, dst_addr);
  return status(error != 0 ? error : Id::of(id).complete());
}

int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  Id& own = Id::of(id);
  if (timeout_ms < 0) {
    return status(refuse(EINVAL, "rdma_resolve_route: timeout_ms is %d, and must not be negative",
                         timeout_ms));
  }
  const int error = own.call({Verb::kResolveRoute, 0, static_cast<uint32_t>(timeout_ms)});
  return status(error != 0 ? error : own.complete());
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  return status(Id::of(id).call({Verb::kListen, 0, static_cast<uint32_t>(std::max(backlog, 0))}));
}

// The port is in the same place for both families.
__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

// A port is free again as soon as its id is destroyed, and the traffic class is the profile's, so
// those options change nothing.
int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  if (level != RDMA_OPTION_ID || optname < 0 || optname > RDMA_OPTION_ID_ACK_TIMEOUT ||
      optname == RDMA_OPTION_ID_AFONLY) {
    return status(refuse(EOPNOTSUPP,
                         "rdma_set_option: Braid has no option %d at level %d; it has "
                         "RDMA_OPTION_ID's TOS, REUSEADDR and ACK_TIMEOUT",
                         optname, level));
  }
  const bool is_byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;
  const size_t size = is_byte ? 1 : sizeof(int);
  if (optval == nullptr || optlen != size) {
    return status(refuse(EINVAL, "rdma_set_option: option %d needs a value, with an optlen of %zu",
                         optname, size));
  }
  const uint8_t value = *static_cast<uint8_t*>(optval);
  if (optname == RDMA_OPTION_ID_TOS) Id::of(id).path.traffic_class = value;
  if (optname != RDMA_OPTION_ID_ACK_TIMEOUT) return 0;
  if (value > 31) {
    return status(refuse(
        EINVAL, "rdma_set_option: RDMA_OPTION_ID_ACK_TIMEOUT is %d, and may be at most 31", value));
  }
  Id::of(id).ours.timeout = value;
  return 0;
}
