#include "perf/sweep/end/connection.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "drivers/channel/socket.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "transport/base/ip_address.h"

namespace braid::sweep {
namespace {

constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr uint8_t kReadsInFlight = 128;
constexpr uint8_t kQpTimeout = 17;  // With its retries, 4.3 seconds.
constexpr uint8_t kMostRetries = 7;

template <class T>
Owned<T> owned(T* object, int (*destroy)(T*), const char* call) {
  if (object == nullptr) throw_errno(call);
  return {object, destroy};
}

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

std::unique_ptr<uint8_t, std::function<void(uint8_t*)>> allocate(const Adapter& adapter,
                                                                 size_t bytes, bool shared) {
  if (shared) {
    ibv_context* context = adapter.context.get();
    void* memory = braid_alloc_shared(context, bytes);
    if (memory == nullptr) throw_errno("braid_alloc_shared");
    return {static_cast<uint8_t*>(memory),
            [=](uint8_t* own) { braid_free_shared(context, own, bytes); }};
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("mmap");
  return {static_cast<uint8_t*>(memory), [bytes](uint8_t* own) { munmap(own, bytes); }};
}

ibv_qp* create_qp(ibv_pd* pd, ibv_cq* cq, uint32_t depth) {
  ibv_qp_init_attr init{.send_cq = cq,
                        .recv_cq = cq,
                        .cap = {depth, depth, 1, 1, Connection::kInlineBytes},
                        .qp_type = IBV_QPT_RC,
                        .sq_sig_all = 1};
  return ibv_create_qp(pd, &init);
}

void modify(ibv_qp* qp, ibv_qp_attr attributes, int mask) {
  require_success(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
}

std::string text_of(const ibv_gid& gid) { return std::bit_cast<IpAddress>(gid).to_string(); }

}  // namespace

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

Connection::Connection(const Adapter& adapter, const Trial& trial, uint32_t depth,
                       size_t memory_bytes)
    : adapter_(adapter),
      mtu_(adapter.mtu),
      memory_(allocate(adapter, memory_bytes, trial.method.shared_memory)),
      region_(owned(ibv_reg_mr(adapter.pd.get(), memory(), memory_bytes, kAccess), ibv_dereg_mr,
                    "ibv_reg_mr")),
      cq_(owned(ibv_create_cq(adapter.context.get(), depth, nullptr, nullptr, 0), ibv_destroy_cq,
                "ibv_create_cq")),
      qp_(owned(create_qp(adapter.pd.get(), cq(), depth), ibv_destroy_qp, "ibv_create_qp")) {
  configure(trial);
  modify(qp(), {.qp_state = IBV_QPS_INIT, .qp_access_flags = kAccess, .port_num = 1},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

void Connection::configure(const Trial& trial) {
  const Point& point = trial.point;
  braid_qp_options options{.max_flows = point.flows};
  point.profile.copy(options.profile, sizeof options.profile - 1);
  int error = braid_set_qp_options(qp(), &options);
  if (error == ENOENT) throw UsageError(format("the daemon has no profile '{}'", point.profile));
  require_success(error, "braid_set_qp_options");

  // Also with no loss, so that every point pays the same for the counting.
  const braid_qp_faults faults{.loss = point.loss_percent / 100,
                               .mean_burst = point.burst,
                               .delay_ns = static_cast<uint64_t>(point.delay.count()),
                               .seed = trial.seed};
  error = braid_set_qp_faults(qp(), &faults);
  if (error == EPERM) {
    throw std::runtime_error(
        "the daemon refuses to inject faults: its configuration needs allow_faults: true, and the "
        "sweep must be run by root or the daemon's user");
  }
  require_success(error, "braid_set_qp_faults");
}

Json Connection::address() const {
  return {{"gid", text_of(adapter_.gid)},
          {"mtu", adapter_.mtu},
          {"qp", qp_->qp_num},
          {"memory", reinterpret_cast<uint64_t>(memory())},
          {"key", region_->rkey}};
}

void Connection::join(const Json& address) {
  const std::optional<IpAddress> peer = IpAddress::parse(address.at("gid").get<std::string>());
  if (!peer) throw std::runtime_error("the other end has no address");
  peer_memory = address.at("memory");
  peer_key = address.at("key");
  mtu_ = static_cast<ibv_mtu>(std::clamp<int>(address.at("mtu"), IBV_MTU_256, mtu_));
  ibv_qp_attr receiving{
      .qp_state = IBV_QPS_RTR,
      .path_mtu = mtu_,
      .dest_qp_num = address.at("qp"),
      .ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(*peer)}, .is_global = 1, .port_num = 1},
      .max_dest_rd_atomic = kReadsInFlight,
      .min_rnr_timer = 12};
  require_success(
      ibv_modify_qp(qp(), &receiving,
                    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
      format("cannot connect to {}", peer->to_string()).c_str());
  modify(qp(),
         {.qp_state = IBV_QPS_RTS,
          .max_rd_atomic = kReadsInFlight,
          .timeout = kQpTimeout,
          .retry_cnt = kMostRetries,
          .rnr_retry = kMostRetries},
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC);
}

Json Connection::report() const {
  braid_qp_info info{};
  braid_fault_counts faults{};
  require_success(braid_query_qp(qp(), &info), "braid_query_qp");
  require_success(braid_query_qp_faults(qp(), &faults), "braid_query_qp_faults");
  const Counts counts{.arrived = faults.packets,
                      .dropped = faults.dropped,
                      .bursts = faults.bursts,
                      .overflows = faults.overflows,
                      .data_packets = info.received_packets,
                      .needed_retransmits = info.needed_retransmits,
                      .spurious_retransmits = info.spurious_retransmits};
  return {{"counts", counts}, {"flows", info.flow_count}, {"profile", std::string(info.profile)}};
}

}  // namespace braid::sweep
