#include "drivers/queues/qp/rc_qp.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "drivers/os/format.h"

namespace braid::device {
namespace {

constexpr uint32_t kPsns = IBV_QP_SQ_PSN | IBV_QP_RQ_PSN;
constexpr uint32_t kPortAttributes = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr uint32_t kRunningAttributes = IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

// The transitions of ibv_modify_qp(3), which here also allow paths in INIT (10.8) and early PSNs
// (10.3).
constexpr auto kTransitions = std::to_array<Transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT, kPortAttributes, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kPortAttributes | IBV_QP_AV | kPsns},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     kRunningAttributes},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kRunningAttributes},
});

// Returns zero for no limit. InfiniBand's field ends at 31; in NCCL's manual, more means no limit.
Nanos timeout_of(uint8_t timeout) {
  return timeout == 0 || timeout > 31 ? 0ns : 4096ns * (int64_t{1} << timeout);
}

// 10, 20, 30, 40, 60, 80, 120 us and so on, up to a code of 31. Zero is the last and longest.
Nanos rnr_time_of(uint8_t min_rnr_timer) {
  const int code = min_rnr_timer == 0 ? 32 : min_rnr_timer;
  return (code % 2 == 1 && code > 1 ? 15us : 10us) * (1 << code / 2);
}

uint32_t whole_nanos(Nanos time) {
  return time == kNever ? 0 : static_cast<uint32_t>(time.count());
}

}  // namespace

RcQp::RcQp(uint32_t number, Engine& engine, const DeviceSettings& device, Pd& pd,
           BatchQueue& batches)
    : engine_(engine), device_(device), pd_(pd), qp_(*engine.create_qp(number, pd.id, batches)) {}

Tag& RcQp::join(TagQueue& queue, uint8_t tag, TagListener& listener) {
  require(attributes_.qp_state == IBV_QPS_RESET, "the QP has left RESET; add its tags before that");
  Tag* added = qp_.add_tag(tag, listener);
  require(added != nullptr, "the QP already has that tag; choose another", EEXIST);
  queues_.push_back(&queue);
  return *added;
}

void RcQp::leave(TagQueue& queue) {
  qp_.remove_tag(queue.tag());
  queues_.erase(std::ranges::find(queues_, &queue));
}

void RcQp::modify(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask) {
  const ibv_qp_state from = queue.state();
  const ibv_qp_state to = next_state(from, attributes, mask);
  if (queue.tag().number() != 0) {
    modify_tag(queue, attributes, mask);
    return;
  }

  check_transition(kTransitions, from, to, attributes, mask, device_);
  std::vector<Path> paths;
  if (to == IBV_QPS_RTR) paths = choose_paths(attributes, mask);
  if (to == IBV_QPS_INIT && (mask & IBV_QP_AV) != 0) {
    if (!paths_) paths_ = std::make_unique<PathList>();
    paths_->add(attributes.ah_attr, device_);
  }

  // Nothing below is refused.
  set_psns(queue, attributes, mask);
  store_attributes(attributes, mask);
  attributes_.qp_state = to;
  if (to == IBV_QPS_RESET) {
    reset();
  } else if (to == IBV_QPS_ERR) {
    qp_.fail_all_tags({});
    engine_.settle();
  } else if (to != from) {
    for (TagQueue* each : queues_) each->advance_to(to);
    if (to == IBV_QPS_RTR) connect(std::move(paths));
    if (to == IBV_QPS_RTS) set_retry_limits();
  }
}

// Moves a tag other than tag 0. Tags fail one at a time, so one tag can also be reset, and brought
// back as far as the state of its QP.
void RcQp::modify_tag(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask) {
  set_psns(queue, attributes, mask);
  if ((mask & IBV_QP_STATE) == 0) return;
  const ibv_qp_state to = attributes.qp_state;
  if (to == IBV_QPS_RESET) {
    queue.restart(qp_.reset_tag(queue.tag()));
  } else if (to == IBV_QPS_ERR) {
    queue.tag().fail_soon({});
    engine_.settle();
  } else {
    require(
        to <= IBV_QPS_RTS && queue.state() != IBV_QPS_ERR && attributes_.qp_state != IBV_QPS_ERR,
        "the tag cannot go to that state; if it or its QP is in ERR, first move that to RESET");
    queue.advance_to(std::min(to, attributes_.qp_state));
  }
}

void RcQp::set_psns(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask) {
  const bool receives = (mask & IBV_QP_RQ_PSN) != 0;
  const bool sends = (mask & IBV_QP_SQ_PSN) != 0;
  require(
      (!receives || queue.state() < IBV_QPS_RTR) && (!sends || queue.state() < IBV_QPS_RTS),
      "it is too late for this PSN; set rq_psn before the QP moves to RTR, and sq_psn before RTS");
  if (receives) queue.receive_psn = attributes.rq_psn;
  if (sends) queue.send_psn = attributes.sq_psn;
}

void RcQp::store_attributes(const ibv_qp_attr& attributes, uint32_t mask) {
  copy_attributes(attributes, mask, attributes_);
  qp_.set_access(attributes_.qp_access_flags & (kRemoteWrite | kRemoteRead | kRemoteAtomic));
  qp_.set_brnr_backoff(device_.brnr_backoff > 0ns ? device_.brnr_backoff
                                                  : rnr_time_of(attributes_.min_rnr_timer));
}

std::vector<Path> RcQp::choose_paths(const ibv_qp_attr& attributes, uint32_t mask) const {
  const bool has_vector = (mask & IBV_QP_AV) != 0;
  if (!paths_ || paths_->empty()) {
    require(has_vector, "the move to RTR needs IBV_QP_AV");
    return paths_to(peer_of(attributes.ah_attr, device_), device_);
  }
  PathList all = *paths_;
  if (has_vector) all.add(attributes.ah_attr, device_);
  return all.paths(device_);
}

void RcQp::connect(std::vector<Path> paths) {
  if (profile_ == nullptr) profile_ = &profile_for(paths.front().peer, device_);
  qp_.connect({.qp_number = attributes_.dest_qp_num & channel::kQpNumberMask,
               .mtu = mtu(),
               .paths = std::move(paths),
               .profile = profile_,
               .max_flows = max_flows_,
               .dscp = device_.dscp_for(attributes_.ah_attr.grh.traffic_class)});
}

// The timeout is at least the profile's first RTO, because a timeout that suits a NIC can be
// shorter than a worker's wait for its core (10.4).
void RcQp::set_retry_limits() {
  const Nanos timeout =
      device_.qp_timeout > 0ns ? device_.qp_timeout : timeout_of(attributes_.timeout);
  qp_.set_retry_limits({.timeout = timeout == 0ns ? 0ns : std::max(timeout, profile_->initial_rto),
                        .retry_count = attributes_.retry_cnt,
                        .rnr_retry = attributes_.rnr_retry,
                        .max_reads = attributes_.max_rd_atomic});
}

void RcQp::reset() {
  qp_.reset();
  for (TagQueue* queue : queues_) {
    queue->restart(*qp_.tags().find(queue->qp_number() >> channel::kTagShift));
  }
  attributes_ = {};
  paths_.reset();
  profile_ = nullptr;
  max_flows_ = wire::kMaxFlows;
}

ibv_qp_attr RcQp::query(const TagQueue& queue) const {
  ibv_qp_attr attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = queue.state();
  attributes.rq_psn = queue.receive_psn;
  attributes.sq_psn = queue.send_psn;
  attributes.cap = queue.capacity();
  return attributes;
}

void RcQp::set_options(TagQueue& queue, const braid_qp_options& options) {
  require(queue.state() <= IBV_QPS_INIT,
          "it is too late for the QP's options; set them before RTR");
  require((options.flags & ~(BRAID_QP_UNORDERED_SENDS | BRAID_QP_UNORDERED_RECEIVES)) == 0,
          "braidd does not know some of the options' flags; clear them, or upgrade it", EOPNOTSUPP);
  require(options.max_flows == 0 || qp_.sender() == nullptr,
          "it is too late for max_flows; set it before RTR");
  const std::string_view name(options.profile, strnlen(options.profile, sizeof options.profile));
  if (!name.empty()) {
    require(qp_.sender() == nullptr, "it is too late to choose a profile; do so before RTR");
    const auto found = std::ranges::find_if(
        device_.profiles, [&](const ProfileRule& rule) { return rule.profile.name == name; });
    if (found == device_.profiles.end()) {
      throw Refusal(ENOENT,
                    format("braidd has no profile '{}'; add it under profiles in braidd.yaml(5)",
                           absl::CHexEscape({name.data(), name.size()})));
    }
    profile_ = &found->profile;
  }
  if (options.max_flows != 0) max_flows_ = options.max_flows;
  queue.tag().set_unordered((options.flags & BRAID_QP_UNORDERED_SENDS) != 0,
                            (options.flags & BRAID_QP_UNORDERED_RECEIVES) != 0);
}

void RcQp::set_faults(QpFaultTable& table, const braid_qp_faults& faults) {
  require(faults.loss >= 0 && faults.loss <= 1, "a loss is a fraction from 0 to 1");
  require(faults.reorder >= 0 && faults.reorder <= 1, "reordering is a fraction from 0 to 1");
  require(burst_of(faults).is_valid(), "a mean burst is at most 1000 packets, or 1s");
  require(faults.delay_ns <= BRAID_MAX_FAULT_DELAY_NS, "a delay is at most 1s");
  if (faults_ == nullptr) faults_ = std::make_unique<QpFaults>(table, number());
  faults_->configure(faults);
}

braid_fault_counts RcQp::fault_counts() const {
  require(faults_ != nullptr, "the QP has no faults; first call braid_set_qp_faults", ENOENT);
  return faults_->counts;
}

braid_qp_info RcQp::telemetry() const {
  assert(qp_.sender() != nullptr);
  const Sender& sender = *qp_.sender();
  const Receiver& receiver = *qp_.receiver();
  const Window& window = sender.window();
  braid_qp_info info{.flow_count = static_cast<uint32_t>(sender.flows().size()),
                     .qwnd = window.qwnd(),
                     .qwnd_max = window.qwnd_max(),
                     .in_flight = sender.outstanding(),
                     .target_gbps = window.target_gbps(),
                     .srtt_ns = whole_nanos(window.rtt().smoothed()),
                     .min_rtt_ns = whole_nanos(window.min_rtt()),
                     .sent_bytes = sender.sent_bytes(),
                     .received_bytes = receiver.received_bytes(),
                     .received_packets = receiver.packet_counts().accepted,
                     .needed_retransmits = receiver.packet_counts().needed_retransmits,
                     .spurious_retransmits = receiver.packet_counts().spurious_retransmits};
  profile_->name.copy(info.profile, sizeof info.profile - 1);
  return info;
}

braid_flow_info telemetry_of(const TxFlow& flow) {
  return {.plane = flow.lane->path.plane,
          .source_port = flow.source_port,
          .fwnd = flow.window,
          .in_flight = flow.tracker.outstanding(),
          .srtt_ns = whole_nanos(flow.rtt.smoothed()),
          .mdev_ns = whole_nanos(flow.rtt.deviation()),
          .delivered = flow.events.delivered,
          .marked = flow.events.marked,
          .retransmitted = flow.events.retransmitted,
          .timed_out = flow.events.timed_out};
}

TagQueue::TagQueue(uint32_t handle, Resources resources, std::shared_ptr<RcQp> qp, uint8_t tag)
    : WorkQueue(handle, std::move(resources), uint32_t{tag} << channel::kTagShift | qp->number()),
      qp_(std::move(qp)),
      tag_(&qp_->join(*this, tag, *this)) {}

void TagQueue::advance_to(ibv_qp_state to) {
  if (state() >= to) return;
  if (state() < IBV_QPS_RTR && to >= IBV_QPS_RTR) {
    tag_->start_receiving_at(receive_psn);
    tag_->draw_from(shared_receives());
  }
  if (to == IBV_QPS_RTS) tag_->start_sending_at(send_psn);
  set_state(to);
}

void TagQueue::restart(Tag& fresh) {
  tag_ = &fresh;
  receive_psn = send_psn = 0;
  clear();
}

// The client loaded from the SGE's own address, which is the wrong one if the MR has an IOVA.
void TagQueue::consider_early_load(SendRequest& request, bool is_loaded) {
  if (request.sges.size() != 1 || request.sges.front().length > header().early_load.size()) return;
  const Sge& sge = request.sges.front();
  const Mr* mr = qp_->find_mr(sge);
  const bool is_usable = mr != nullptr && mr->view == nullptr && mr->iova == mr->address;
  header().staged_key.store(is_usable ? sge.key : 0, std::memory_order_relaxed);
  if (!is_usable || !is_loaded) return;
  request.is_inline = true;
  request.inline_data = {header().early_load.data(), sge.length};
  request.sges = {};
}

// The engine splits a request that is too long for one message, and holds all the parts at once.
// The request fails if the client cannot afford them.
void TagQueue::post(SendRequest& request, const channel::SendWqe& wqe) {
  if ((wqe.flags & channel::SendWqe::kMayLoadEarly) != 0) {
    consider_early_load(request, (wqe.flags & channel::SendWqe::kLoadedEarly) != 0);
  }
  const uint64_t bytes = request.bytes();
  const uint64_t longest = uint64_t{wire::kMaxPacketsPerMessage} * qp_->mtu();
  if (bytes > longest && bytes <= kMaxRequestBytes &&
      !reserve_messages((bytes + longest - 1) / longest)) {
    request.error = Status::kLocalOperation;
  }
  tag_->post(request);
}

void TagQueue::fail_soon(Status status) {
  if (!tag_->failed()) tag_->fail_soon({status});
}

void TagQueue::add_source(const Completion& /*completion*/, ibv_wc& result) const {
  result.src_qp = qp_->engine_qp().peer_number();
}

std::string TagQueue::describe_peer() const {
  const QueuePair& qp = qp_->engine_qp();
  if (qp.sender() == nullptr) return "not connected";
  return format("to QP {:#x} at {}", qp.peer_number(),
                qp.sender()->lanes().front().path.peer.to_string());
}

}  // namespace braid::device
