#pragma once

#include <cstdint>
#include <memory>

#include "drivers/queues/work_queue.h"
#include "transport/message/tag.h"

namespace braid::device {

class RcQp;

/// The work queue of one tag of an RC QP.
class TagQueue final : public WorkQueue {
 public:
  /// The QP does not have this tag yet.
  TagQueue(uint32_t handle, Parts parts, std::shared_ptr<RcQp> qp, uint8_t tag);
  ~TagQueue() override;

  Tag& tag() const { return *tag_; }

  void modify(const ibv_qp_attr& attributes, uint32_t mask) override;
  ibv_qp_attr query() const override;
  void set_options(const braid_qp_options& options) override;
  RcQp* rc_qp() const override { return qp_.get(); }
  void silence() override;

  /// Moves up through INIT, RTR and RTS as far as `to`, unless it is there or in error.
  void advance_to(ibv_qp_state to);

  /// Back to RESET on a tag that the engine has started afresh.
  void restart(Tag& fresh);

  // These take effect in RTR and RTS.
  uint32_t receive_psn = 0;
  uint32_t send_psn = 0;

 private:
  void post(SendRequest& request, const channel::SendWqe& entry) override;
  void post(const ReceiveRequest& request) override { tag_->post(request); }
  void fail_soon(Status status) override;
  void name_source(const Completion& completion, ibv_wc& result) const override;
  std::string describe_peer() const override;

  const std::shared_ptr<RcQp> qp_;
  Tag* tag_;
};

}  // namespace braid::device
