#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "drivers/common/owner_thread.h"
#include "drivers/queues/completion_queue.h"
#include "drivers/queues/request_budget.h"
#include "drivers/queues/srq.h"

namespace braid::device {

class RcQp;
class WorkQueue;

/// What a work queue needs of whoever takes its work. The calls come on the queue's worker.
class QueueHost {
 public:
  /// The client is not idle, though it may have posted nothing for long.
  virtual void on_completion() = 0;

  /// The queue has room for requests that it had left in its rings. The call must not take them.
  virtual void revisit(const WorkQueue& queue) = 0;

  virtual RequestBudget& budget() = 0;

 protected:
  ~QueueHost() = default;
};

/// What a program knows as one `ibv_qp`: two rings. It turns their entries into the engine's
/// requests, and the engine's results into completions and events.
///
/// A request stays in its ring while the client cannot afford the engine's copy of it, and is taken
/// when an earlier one completes.
class WorkQueue : protected TagListener {
 public:
  struct Parts {
    RingMemory memory;
    ibv_qp_cap capacity;
    CompletionQueue& send_cq;
    CompletionQueue& receive_cq;
    Srq* srq;
    const Owner& owner;
    QueueHost& host;
  };

  /// The daemon's own memory that a queue is charged for from the start, besides its rings.
  static uint64_t private_bytes(const ibv_qp_cap& capacity);

  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  virtual ~WorkQueue() = default;

  uint32_t handle() const { return handle_; }
  uint32_t qp_number() const { return qp_number_; }
  uint32_t worker() const { return owner_.worker; }
  const ibv_qp_cap& capacity() const { return capacity_; }
  ibv_qp_state state() const { return state_; }

  /// Takes what has been posted, as far as `allowance` goes: that counts down the entries that a
  /// client could post without end. False when it has run out before the entries.
  bool take_work(uint32_t& allowance);

  virtual void modify(const ibv_qp_attr& attributes, uint32_t mask) = 0;
  virtual ibv_qp_attr query() const = 0;
  virtual void set_options(const braid_qp_options& options) = 0;

  /// The QP that this is a tag of. Null for UD.
  virtual RcQp* rc_qp() const { return nullptr; }

  /// Its program has died. See Engine::silence.
  virtual void silence() {}

  /// The pages of the rings, for the caller to free off the worker's thread.
  RingMemory take_memory() { return std::move(memory_); }

 protected:
  WorkQueue(uint32_t handle, Parts parts, uint32_t qp_number);

  void set_state(ibv_qp_state state);

  /// Back to RESET. What was posted is forgotten.
  void clear();

  /// False when the client cannot afford the sends under way, and the next, at so many messages
  /// each.
  bool reserve_messages(uint32_t per_request);

  /// Null when the queue has its own receives.
  SharedReceiveQueue* shared_receives() const { return srq_ ? &(*srq_)->receives() : nullptr; }

 private:
  virtual void post(SendRequest& request, const channel::SendWqe& entry) = 0;
  virtual void post(const ReceiveRequest& request) = 0;

  /// Does nothing to a queue that has already failed.
  virtual void fail_soon(Status status) = 0;

  /// Adds what a receive's completion says about the sender.
  virtual void name_source(const Completion& completion, ibv_wc& result) const = 0;

  /// For the log.
  virtual std::string describe_peer() const = 0;

  bool take_sends(uint32_t& allowance);
  bool take_receives(uint32_t& allowance);
  void make_room_after(SendRequest& request);
  uint64_t bytes_per_send() const { return messages_per_request_ * sizeof(OutboundMessage); }
  void report(CompletionQueue& cq, ibv_wc& result, const Completion& completion,
              uint32_t sends_retired, bool solicited);
  channel::QueueHeader& header() const { return memory_.as<channel::QueueHeader>(); }

  void on_send_completion(const Completion& completion) final;
  void on_receive_completion(const Completion& completion) final;
  void on_failure(const Failure& failure) final;
  void on_receive_wanted(bool wanted) final;

  const OwnerThread thread_;
  const uint32_t handle_;
  const uint32_t qp_number_;  // With the tag in its top byte.
  RingMemory memory_;
  const ibv_qp_cap capacity_;
  const channel::QueueLayout layout_;
  const Ref<CompletionQueue> send_cq_;
  const Ref<CompletionQueue> receive_cq_;
  std::optional<Ref<Srq>> srq_;
  const Owner& owner_;
  QueueHost& host_;
  PollerWaker::Backlog backlog_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  uint32_t messages_per_request_ = 1;  // That have been charged for.
  RingPosition sends_;
  RingPosition receives_;

  RequestRoom send_room_;  // For the sends that are held and, unless `sends_wait_`, for one more.
  RequestRoom receive_room_;
  bool sends_wait_ = false;  // For room.
  bool receives_wait_ = false;

  // The engine reports the end of unsignaled sends only with a later completion. So an unsignaled
  // send that takes the last of the room is given a completion, which the program does not get.
  bool last_send_is_hidden_ = false;
  uint32_t unreported_sends_ = 0;  // Retired by such completions, since the program's last.
};

}  // namespace braid::device
