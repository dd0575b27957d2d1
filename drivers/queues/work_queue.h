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

/// Decides when a client's WorkQueues take work on one worker, and holds their budget. It is called
/// on that worker.
class QueueScheduler {
 public:
  /// A completion shows that the client is not idle, even if it has posted nothing for long.
  virtual void on_completion() = 0;

  /// Asks for a later `take_work`: the queue now has room for WQEs that it had left in its rings.
  virtual void revisit(const WorkQueue& queue) = 0;

  virtual RequestBudget& budget() = 0;

 protected:
  ~QueueScheduler() = default;
};

/// The daemon's end of one `ibv_qp`: its send ring and its receive ring. It turns WQEs into the
/// engine's requests, and the engine's results into CQEs and events. TagQueue is the RC kind, and
/// UdQueue the UD kind.
///
/// A WQE stays in its ring while the client cannot afford the engine's copy of it, and is taken
/// when an earlier request completes.
class WorkQueue : protected TagListener {
 public:
  struct Resources {
    RingMemory memory;
    ibv_qp_cap capacity;
    CompletionQueue& send_cq;
    CompletionQueue& receive_cq;
    Srq* srq;
    const ClientContext& client;
    QueueScheduler& scheduler;
  };

  /// The daemon's own memory that a queue is charged for from the start, besides its rings.
  static uint64_t private_bytes(const ibv_qp_cap& capacity);

  virtual ~WorkQueue() = default;

  uint32_t handle() const { return handle_; }
  uint32_t qp_number() const { return qp_number_; }
  uint32_t worker() const { return client_.worker; }
  const ibv_qp_cap& capacity() const { return capacity_; }
  ibv_qp_state state() const { return state_; }

  /// Posts new WQEs to the engine. Each send, and in ERR each receive too, takes one from
  /// `allowance`. False if WQEs are left because the allowance ran out.
  bool take_work(uint32_t& allowance);

  virtual void modify(const ibv_qp_attr& attributes, uint32_t mask) = 0;
  virtual ibv_qp_attr query() const = 0;
  virtual void set_options(const braid_qp_options& options) = 0;

  /// Null for UD.
  virtual RcQp* rc_qp() const { return nullptr; }

  /// For a queue whose program has died. See Engine::silence.
  virtual void silence() {}

  /// The pages of the rings, for the caller to free off the worker's thread.
  RingMemory take_memory() { return std::move(memory_); }

 protected:
  WorkQueue(uint32_t handle, Resources resources, uint32_t qp_number);

  const ClientContext& client() const { return client_; }
  channel::QueueHeader& header() const { return memory_.as<channel::QueueHeader>(); }
  void set_state(ibv_qp_state state);

  /// Goes back to RESET, and forgets every WQE that has been posted.
  void clear();

  /// Charges for `per_request` messages for each send that is under way, and for the next. False if
  /// the client cannot afford that.
  bool reserve_messages(uint32_t per_request);

  /// Null when the queue has its own receives.
  SharedReceiveQueue* shared_receives() const { return srq_ ? &(*srq_)->receives() : nullptr; }

 private:
  /// What WQEs in the send ring wait for, when the client cannot afford to have another taken.
  enum class SendStall : uint8_t { kNone, kAnyCompletion, kHiddenCompletion };

  virtual void post(SendRequest& request, const channel::SendWqe& wqe) = 0;
  virtual void post(const ReceiveRequest& request) = 0;

  /// Does nothing to a queue that has already failed.
  virtual void fail_soon(Status status) = 0;

  /// Adds what a receive's completion says about the sender.
  virtual void add_source(const Completion& completion, ibv_wc& result) const = 0;

  /// For the log.
  virtual std::string describe_peer() const = 0;

  bool take_sends(uint32_t& allowance);
  bool take_receives(uint32_t& allowance);
  void make_room_after(SendRequest& request);
  bool sends_stalled() const { return send_stall_ != SendStall::kNone; }
  uint64_t bytes_per_send() const { return messages_per_request_ * sizeof(OutboundMessage); }
  void report(CompletionQueue& cq, ibv_wc& result, uint32_t sends_retired, bool solicited);

  /// False once the daemon has abandoned the client's copies. If the program still runs, as when
  /// the daemon stops, its copier may still be using a failed request's buffer. So the shim ends
  /// those requests: it halts the copier, and then flushes them.
  bool reports_errors() const { return !client_.batches.is_abandoned(); }

  void on_send_completion(const Completion& completion) final;
  void on_receive_completion(const Completion& completion) final;
  void on_failure(const Failure& failure) final;
  void on_receive_wanted(bool wanted) final { header().receive_wanted.store(wanted ? 1 : 0); }

  const OwnerThread thread_;
  const uint32_t handle_;
  const uint32_t qp_number_;  // With the tag in its top byte.
  RingMemory memory_;
  const ibv_qp_cap capacity_;
  const channel::QueueLayout layout_;
  const Ref<CompletionQueue> send_cq_;
  const Ref<CompletionQueue> receive_cq_;
  std::optional<Ref<Srq>> srq_;
  const ClientContext& client_;
  QueueScheduler& scheduler_;
  PollerWaker::Backlog backlog_;
  ibv_qp_state state_ = IBV_QPS_RESET;
  uint32_t messages_per_request_ = 1;  // What each send is charged for.
  RingPosition sends_;
  RingPosition receives_;

  RequestRoom send_room_;  // For the sends that are held and, unless stalled, for one more.
  RequestRoom receive_room_;
  SendStall send_stall_ = SendStall::kNone;
  bool receives_stalled_ = false;
  uint32_t unreported_sends_ = 0;  // Retired by hidden completions since the last CQE.
};

}  // namespace braid::device
