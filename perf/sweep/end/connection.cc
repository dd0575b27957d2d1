#include "perf/sweep/end/connection.h"

#include <algorithm>
#include <bit>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "transport/base/ip_address.h"

namespace braid::sweep {
namespace {

constexpr int kQpSeedShift = 52;  // The top bits, in which the seeds of two trials do not differ.

ibv_qp* create_qp(ibv_pd* pd, ibv_cq* cq, uint32_t depth) {
  ibv_qp_init_attr init{.send_cq = cq,
                        .recv_cq = cq,
                        .cap = {depth, depth, 1, 1, Connection::kInlineBytes},
                        .qp_type = IBV_QPT_RC,
                        .sq_sig_all = 1};
  return ibv_create_qp(pd, &init);
}

}  // namespace

Connection::Connection(const Adapter& adapter, const Trial& trial, uint32_t depth,
                       size_t memory_bytes)
    : adapter_(adapter),
      mtu_(adapter.mtu),
      memory_(adapter.allocate(memory_bytes, trial.method.shared_memory)),
      region_(owned(ibv_reg_mr(adapter.pd.get(), memory(), memory_bytes, kAccess), ibv_dereg_mr,
                    "ibv_reg_mr")),
      cq_(owned(ibv_create_cq(adapter.context.get(), depth, nullptr, nullptr, 0), ibv_destroy_cq,
                "ibv_create_cq")) {
  const uint32_t count = trial.point.qps;
  for (uint64_t index = 0; index < count; ++index) {
    ibv_qp* qp = create_qp(adapter.pd.get(), cq(), (depth + count - 1) / count);
    qps_.push_back(owned(qp, ibv_destroy_qp, "ibv_create_qp"));
    configure(qp, trial.point, trial.seed ^ (index << kQpSeedShift));
    initialise(qp);
  }
}

void Connection::configure(ibv_qp* qp, const Point& point, uint64_t seed) {
  braid_qp_options options{.max_flows = point.flows};
  point.profile.copy(options.profile, sizeof options.profile - 1);
  int error = braid_set_qp_options(qp, &options);
  if (error == ENOENT) throw UsageError(format("the daemon has no profile '{}'", point.profile));
  require_success(error, "braid_set_qp_options");

  // Also with no loss, so that every point pays the same for the counting.
  const braid_qp_faults faults{.loss = point.loss_percent / 100,
                               .mean_burst = point.burst.packets,
                               .delay_ns = static_cast<uint64_t>(point.delay.count()),
                               .seed = seed,
                               .mean_burst_ns = static_cast<uint64_t>(point.burst.time.count()),
                               .reorder = point.reorder_percent / 100};
  error = braid_set_qp_faults(qp, &faults);
  if (error == EPERM && !point.has_qp_faults()) {
    counts_faults_ = false;
    return;
  }
  if (error == EPERM) {
    throw std::runtime_error(
        "the daemon refuses to inject faults: its configuration needs allow_faults: true, and the "
        "sweep must be run by root or the daemon's user");
  }
  require_success(error, "braid_set_qp_faults");
}

Json Connection::address() const {
  std::vector<uint32_t> numbers(qps_.size());
  std::ranges::transform(qps_, numbers.begin(), [](const auto& qp) { return qp->qp_num; });
  return {{"gid", text_of(adapter_.gid)},
          {"mtu", adapter_.mtu},
          {"qps", numbers},
          {"memory", reinterpret_cast<uint64_t>(memory())},
          {"key", region_->rkey}};
}

void Connection::join(const Json& address) {
  const std::optional<IpAddress> peer = IpAddress::parse(address.at("gid").get<std::string>());
  if (!peer) throw std::runtime_error("the other end has no address");
  peer_memory = address.at("memory");
  peer_key = address.at("key");
  mtu_ = static_cast<ibv_mtu>(std::clamp<int>(address.at("mtu"), IBV_MTU_256, mtu_));
  for (size_t index = 0; index < qps_.size(); ++index) {
    connect(qps_[index].get(), std::bit_cast<ibv_gid>(*peer), address.at("qps").at(index), mtu_);
  }
}

Json Connection::report() const {
  Counts counts;
  uint32_t flows = 0;
  braid_qp_info info{};
  for (const Owned<ibv_qp>& qp : qps_) {
    braid_fault_counts faults{};
    require_success(braid_query_qp(qp.get(), &info), "braid_query_qp");
    if (counts_faults_) {
      require_success(braid_query_qp_faults(qp.get(), &faults), "braid_query_qp_faults");
    }
    counts += {.arrived = faults.packets,
               .dropped = faults.dropped,
               .bursts = faults.bursts,
               .overflows = faults.overflows,
               .data_packets = info.received_packets,
               .needed_retransmits = info.needed_retransmits,
               .spurious_retransmits = info.spurious_retransmits,
               .reordered = faults.reordered};
    flows = std::max(flows, info.flow_count);
  }
  return {{"counts", counts}, {"flows", flows}, {"profile", std::string(info.profile)}};
}

}  // namespace braid::sweep
