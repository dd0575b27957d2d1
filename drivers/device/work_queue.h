#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "drivers/channel/rings.h"
#include "drivers/device/completion_queue.h"
#include "transport/message/tag.h"

namespace braid::device {

class Qp;

/// What one client's queues have in common.
struct Owner {
  std::string label;  // For the log.
  AsyncEvents events;
};

/// What a program knows as one `ibv_qp`: a tag's two rings. It turns their entries into the
/// engine's requests, and the engine's results into completions and events.
class WorkQueue final : private TagListener {
 public:
  struct Parts {
    std::shared_ptr<Qp> qp;  // It does not have this tag yet.
    uint8_t tag;
    Mapping memory;
    ibv_qp_cap capacity;
    CompletionQueue& send_cq;
    CompletionQueue& receive_cq;
    const Owner& owner;
  };

  WorkQueue(uint32_t handle, Parts parts);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  uint32_t handle() const { return handle_; }
  uint32_t qp_number() const { return qp_number_; }
  const std::shared_ptr<Qp>& qp() const { return qp_; }
  Tag& tag() const { return *tag_; }
  const ibv_qp_cap& capacity() const { return capacity_; }
  ibv_qp_state state() const { return state_; }

  void take_work();

  /// Moves up through INIT, RTR and RTS as far as `state`, unless it is there or in error.
  void advance_to(ibv_qp_state state);

  /// Back to RESET on a tag that the engine has started afresh. What was posted is forgotten.
  void restart(Tag& fresh);

  /// The pages of the rings, for the caller to unmap off the worker's thread.
  Mapping take_memory() { return std::move(memory_); }

  // These take effect in RTR and RTS.
  uint32_t receive_psn = 0;
  uint32_t send_psn = 0;

 private:
  void take_sends();
  void take_receives();
  bool may_take(uint32_t posted, uint32_t taken, uint32_t retired, uint32_t capacity);
  void set_state(ibv_qp_state state);
  void report(CompletionQueue& cq, const ibv_wc& completion, uint32_t sends_retired);
  channel::QueueHeader& header() const { return memory_.as<channel::QueueHeader>(); }

  void on_send_completion(const Completion& completion) override;
  void on_receive_completion(const Completion& completion) override;
  void on_failure(const Failure& failure) override;
  void on_receive_wanted(bool wanted) override;

  const uint32_t handle_;
  const std::shared_ptr<Qp> qp_;
  const uint32_t qp_number_;  // With the tag in its top byte.
  Mapping memory_;
  const ibv_qp_cap capacity_;
  const channel::QueueLayout layout_;
  const Use<CompletionQueue> send_cq_;
  const Use<CompletionQueue> receive_cq_;
  const Owner& owner_;
  Tag* tag_;
  ibv_qp_state state_ = IBV_QPS_RESET;

  // Totals, which wrap.
  uint32_t sends_taken_ = 0;
  uint32_t sends_retired_ = 0;
  uint32_t receives_taken_ = 0;
  uint32_t receives_retired_ = 0;
};

}  // namespace braid::device
