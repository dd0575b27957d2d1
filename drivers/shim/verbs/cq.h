#pragma once

#include "drivers/shim/verbs/context.h"

namespace braid::shim {

struct CompletionChannel {
  static CompletionChannel& of(ibv_comp_channel* channel) {
    return *reinterpret_cast<CompletionChannel*>(channel);
  }

  ibv_comp_channel verbs;
  uint32_t handle;
  EventSource events;
};

/// The program's end of a CQ, which an `ibv_cq` or `ibv_cq_ex` points to.
struct Cq {
  static Cq& of(ibv_cq* cq) { return *reinterpret_cast<Cq*>(cq); }
  static Cq& of(ibv_cq_ex* cq) { return *reinterpret_cast<Cq*>(cq); }

  ibv_cq& verbs() { return *ibv_cq_ex_to_cq(&extended); }
  channel::CqHeader& header() const { return *reinterpret_cast<channel::CqHeader*>(memory); }
  channel::CqRing& ring(uint32_t worker) const { return header().ring(worker, depth); }

  bool has_cqe_at(uint32_t worker, uint32_t position) const {
    const channel::Cqe& cqe = ring(worker).entry(position, depth);
    return cqe.sequence.load(std::memory_order_acquire) == position + 1;
  }

  /// Moves `turn` on to the next ring that has a completion, if any has. The caller holds
  /// `polling`.
  bool find_cqe();

  /// Whether any ring has a CQE that has not been polled. The caller holds `arming`.
  bool has_cqe(bool solicited_only) const;

  /// The receive completions that the CQ holds, and the signaled sends that have not been polled,
  /// whether or not those have completed. The caller holds `polling` and `arming`.
  int64_t entries_needed() const;

  /// Takes the next completion, and retires its WQEs. The caller holds `polling`.
  bool pop(ibv_wc& completion);

  /// Called after a poll that found nothing, without `polling`.
  void yield_core();
  bool help_copiers() const;
  void sleep_until_completion(uint32_t seen, Nanos limit);

  /// Drops the completions of a QP that has been reset or destroyed.
  void discard(Qp& qp);

  /// Moves the CQEs to the rings of `spare`, an unused CQ that was made for `cqe` entries, and
  /// gives `spare` the old rings. Returns an errno.
  int swap_rings(Cq& spare, int cqe);

  // For an orphaned context; see orphan.h.

  /// As `pop`, once the rings are empty.
  bool flush_next(ibv_wc& completion);

  /// Whether a poll would find a completion or an error. The callers of both hold `arming`.
  bool has_completion();
  void raise_event();

  ibv_cq_ex extended{};
  Context* context = nullptr;
  uint8_t* memory = nullptr;
  uint32_t depth = 0;
  std::atomic<uint32_t> workers = 0;  // A bit for each worker that has had a QP of this CQ.

  // The context's `completion_stamp` when a poll last found nothing here.
  std::atomic<uint32_t> found_empty_at = 0;

  // The program has taken an event and has not polled since. Its next poll will find whatever is
  // here, so arming the CQ before that poll need not raise another event.
  std::atomic<bool> poll_is_due = false;

  // `memory` changes only under both locks. They are two because a program may arm the CQ while it
  // holds `polling`.
  pthread_mutex_t arming = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_t polling = PTHREAD_MUTEX_INITIALIZER;
  uint32_t turn = 0;  // The worker whose ring was read last.
  std::array<uint32_t, channel::kMaxWorkers> consumed{};
  ibv_wc current{};  // Between ibv_start_poll and ibv_end_poll.

  List<Qp> senders;  // The QPs whose send CQ this is, under `arming`.

  // Under `arming`, and empty until the context is orphaned.
  List<Qp> unflushed_sends;
  List<Qp> unflushed_receives;

  // Only the daemon knew which of an SRQ's receives were left, so polling fails instead.
  std::atomic<bool> lost_srq = false;

  // Events given to the program, under the context's `tables`.
  uint32_t completion_events = 0;
  uint32_t async_events = 0;

  uint32_t qps = 0;  // That use it, under `tables`. For EBUSY, even when the daemon has gone.
};

}  // namespace braid::shim
