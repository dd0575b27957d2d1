#include "perf/sweep/end/adapter.h"

#include <sys/mman.h>

#include <bit>

#include "drivers/channel/socket.h"
#include "drivers/os/format.h"
#include "transport/base/ip_address.h"

namespace braid::sweep {
namespace {

constexpr uint8_t kReadsInFlight = 128;
constexpr uint8_t kQpTimeout = 17;  // With its retries, 4.3 seconds.
constexpr uint8_t kMostRetries = 7;

ibv_context* open_device(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                  ibv_free_device_list);
  if (list == nullptr || count == 0) {
    throw std::runtime_error(format("no daemon answers at {}", channel::socket_path()));
  }
  for (ibv_device* device : std::span(list.get(), count)) {
    if (name.empty() || name == ibv_get_device_name(device)) return ibv_open_device(device);
  }
  throw UsageError(format("the daemon has no device {}", name));
}

void modify(ibv_qp* qp, ibv_qp_attr attributes, int mask) {
  require_success(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
}

}  // namespace

std::string text_of(const ibv_gid& gid) { return std::bit_cast<IpAddress>(gid).to_string(); }

void require_success(int error, const char* call) {
  if (error != 0) throw_errno(call, error);
}

Adapter::Adapter(const std::string& name)
    : context(owned(open_device(name), ibv_close_device, "ibv_open_device")),
      pd(owned(ibv_alloc_pd(context.get()), ibv_dealloc_pd, "ibv_alloc_pd")) {
  checked(ibv_query_gid(context.get(), 1, 0, &gid), "ibv_query_gid");
  ibv_port_attr port{};
  require_success(ibv_query_port(context.get(), 1, &port), "ibv_query_port");
  mtu = port.active_mtu;
}

Json Adapter::describe() const {
  Json plane_gbps = Json::array();
  for (braid_plane_info plane{};
       braid_query_plane(context.get(), plane_gbps.size(), &plane) == 0;) {
    plane_gbps.push_back(plane.gbps);
  }
  return {{"name", ibv_get_device_name(context->device)},
          {"address", text_of(gid)},
          {"mtu", 128U << mtu},
          {"plane_gbps", plane_gbps}};
}

Allocation Adapter::allocate(size_t bytes, bool shared) const {
  if (shared) {
    ibv_context* device = context.get();
    void* memory = braid_alloc_shared(device, bytes);
    if (memory == nullptr) throw_errno("braid_alloc_shared");
    return {static_cast<uint8_t*>(memory),
            [=](uint8_t* own) { braid_free_shared(device, own, bytes); }};
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("mmap");
  return {static_cast<uint8_t*>(memory), [bytes](uint8_t* own) { munmap(own, bytes); }};
}

void initialise(ibv_qp* qp) {
  modify(qp, {.qp_state = IBV_QPS_INIT, .qp_access_flags = kAccess, .port_num = 1},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

void connect(ibv_qp* qp, const ibv_gid& peer, uint32_t peer_qp, ibv_mtu mtu) {
  ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR,
                        .path_mtu = mtu,
                        .dest_qp_num = peer_qp,
                        .ah_attr = {.grh = {.dgid = peer}, .is_global = 1, .port_num = 1},
                        .max_dest_rd_atomic = kReadsInFlight,
                        .min_rnr_timer = 12};
  require_success(
      ibv_modify_qp(qp, &receiving,
                    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
      format("cannot connect to {}", text_of(peer)).c_str());
  modify(qp,
         {.qp_state = IBV_QPS_RTS,
          .max_rd_atomic = kReadsInFlight,
          .timeout = kQpTimeout,
          .retry_cnt = kMostRetries,
          .rnr_retry = kMostRetries},
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace braid::sweep
