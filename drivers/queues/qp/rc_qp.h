#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "braid/verbs.h"
#include "drivers/queues/qp/paths.h"
#include "drivers/queues/qp/qp_rules.h"
#include "drivers/queues/tag_queue.h"
#include "transport/engine.h"

namespace braid::device {

/// The verbs state machine of an RC QP, which its tags share. It ends with the last of them.
class RcQp {
 public:
  RcQp(uint32_t number, Engine& engine, const DeviceSettings& device, Pd& pd);
  RcQp(const RcQp&) = delete;
  RcQp& operator=(const RcQp&) = delete;
  ~RcQp();

  uint32_t number() const { return qp_.number(); }
  const QueuePair& engine_qp() const { return qp_; }
  const Pd& pd() const { return *pd_; }
  uint32_t mtu() const { return bytes_of_mtu(attributes_.path_mtu); }

  Tag& join(TagQueue& queue, uint8_t tag, TagListener& listener);
  void leave(TagQueue& queue);

  /// ibv_modify_qp on one of its tags. Only tag 0 moves the whole QP (10.3, 10.6.3).
  void modify(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask);
  ibv_qp_attr query(const TagQueue& queue) const;
  void set_options(TagQueue& queue, const braid_qp_options& options);

  /// `table` is that of the QP's worker.
  void set_faults(QpFaultTable& table, const braid_qp_faults& faults);
  braid_fault_counts fault_counts() const;

  void silence() { engine_.silence(qp_); }

  std::string describe_peer() const;

  /// Null until RTR.
  const Profile* profile() const { return qp_.sender() != nullptr ? profile_ : nullptr; }

 private:
  void modify_tag(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask);
  void set_psns(TagQueue& queue, const ibv_qp_attr& attributes, uint32_t mask);
  void remember(const ibv_qp_attr& attributes, uint32_t mask);
  std::vector<Path> choose_paths(const ibv_qp_attr& attributes, uint32_t mask) const;
  void connect(std::vector<Path> paths);
  void set_retry_limits();
  void reset();

  Engine& engine_;
  const DeviceSettings& device_;
  const Ref<Pd> pd_;
  QueuePair& qp_;
  std::vector<TagQueue*> queues_;
  ibv_qp_attr attributes_{};  // As last set. Its state is the QP's, whatever a tag's may be.
  PathList paths_;
  const Profile* profile_ = nullptr;
  uint32_t max_flows_ = wire::kMaxFlows;
  std::unique_ptr<QpFaults> faults_;
};

}  // namespace braid::device
