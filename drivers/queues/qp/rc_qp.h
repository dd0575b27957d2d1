// An RC QP and its tags, which call each other.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "braid/verbs.h"
#include "drivers/queues/qp/paths.h"
#include "drivers/queues/qp/qp_rules.h"
#include "drivers/queues/work_queue.h"

namespace braid::device {

class TagQueue;

/// What the `ibv_qp`s of one RC QP, one for each tag, have in common: the state and attributes of
/// ibv_modify_qp, and the engine's QueuePair. An RcQp is destroyed with its last TagQueue.
class RcQp {
 public:
  RcQp(uint32_t number, Engine& engine, const DeviceSettings& device, Pd& pd, BatchQueue& batches);
  ~RcQp() { engine_.destroy_qp(qp_); }

  uint32_t number() const { return qp_.number(); }
  const QueuePair& engine_qp() const { return qp_; }
  const Pd& pd() const { return *pd_; }
  uint32_t mtu() const { return bytes_of_mtu(attributes_.path_mtu); }

  /// Null unless the QP may send from there.
  const Mr* find_mr(const Sge& sge) const {
    return engine_.mrs().find(sge.key, pd_->id, sge.address, sge.length, kLocalRead);
  }

  Tag& join(TagQueue& queue, uint8_t tag, TagListener& listener);
  void leave(TagQueue& queue);

  /// ibv_modify_qp on one of its tags. Only tag 0 moves the whole QP (10.3, 10.6.3).
  void modify(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask);
  ibv_qp_attr query(const TagQueue& queue) const;
  void set_options(TagQueue& queue, const braid_qp_options& options);

  /// `table` is that of the QP's worker.
  void set_faults(QpFaultTable& table, const braid_qp_faults& faults);
  braid_fault_counts fault_counts() const;

  /// What the extension API and `braid status` show of the QP, which must be connected.
  braid_qp_info telemetry() const;

  void silence() { engine_.silence(qp_); }

 private:
  void modify_tag(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask);
  void set_psns(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask);
  void store_attributes(const ibv_qp_attr& attributes, uint32_t mask);
  std::vector<Path> choose_paths(const ibv_qp_attr& attributes, uint32_t mask) const;
  void connect(std::vector<Path> paths);
  void set_retry_limits();
  void reset();

  Engine& engine_;
  const DeviceSettings& device_;
  const Ref<Pd> pd_;
  QueuePair& qp_;
  absl::InlinedVector<TagQueue*, 2> queues_;
  ibv_qp_attr attributes_{};         // As last set. `qp_state` is the QP's; a tag's may differ.
  std::unique_ptr<PathList> paths_;  // Null for the many QPs that are given only one vector.
  const Profile* profile_ = nullptr;
  uint32_t max_flows_ = wire::kMaxFlows;
  std::unique_ptr<QpFaults> faults_;
};

braid_flow_info telemetry_of(const TxFlow& flow);

/// One RC `ibv_qp`: the WorkQueue that posts to one Tag in the engine. A plain QP has only tag 0.
class TagQueue final : public WorkQueue {
 public:
  /// Adds `tag` to the QP. Throws a Refusal if the QP has that tag, or has left RESET.
  TagQueue(uint32_t handle, Resources resources, std::shared_ptr<RcQp> qp, uint8_t tag);
  ~TagQueue() override { qp_->leave(*this); }

  Tag& tag() const { return *tag_; }

  void modify(const ibv_qp_attr& attributes, uint32_t mask) override {
    qp_->modify(*this, attributes, mask);
  }
  ibv_qp_attr query() const override { return qp_->query(*this); }
  void set_options(const braid_qp_options& options) override { qp_->set_options(*this, options); }
  RcQp* rc_qp() const override { return qp_.get(); }
  void silence() override { qp_->silence(); }

  /// Moves up through INIT, RTR and RTS as far as `to`. A tag that is further on, or in ERR, stays.
  void advance_to(ibv_qp_state to);

  /// Goes back to RESET, with the Tag that the engine has made in place of the old one.
  void restart(Tag& fresh);

  // The first takes effect in RTR, and the second in RTS.
  uint32_t receive_psn = 0;
  uint32_t send_psn = 0;

 private:
  void post(SendRequest& request, const channel::SendWqe& wqe) override;
  void post(const ReceiveRequest& request) override { tag_->post(request); }
  void fail_soon(Status status) override;
  void add_source(const Completion& completion, ibv_wc& result) const override;
  std::string describe_peer() const override;

  void consider_early_load(SendRequest& request, bool is_loaded);

  const std::shared_ptr<RcQp> qp_;
  Tag* tag_;
};

}  // namespace braid::device
