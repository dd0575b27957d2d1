#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "drivers/memory/mapped_mover.h"
#include "drivers/memory/staged_mover.h"
#include "drivers/queues/qp/ud_queue.h"
#include "drivers/worker/worker.h"

namespace braid::device {

/// The refusal of a request that must wait for the client's own copier. The shim repeats it.
inline Refusal copies_in_flight() { return {channel::kRepeatRequest, "copies are in flight"}; }

/// One worker's movers for one client.
struct ClientMovers {
  Mover& mover_for(const Mr& mr) {
    if (mr.view != nullptr) return mapped;
    return staged;
  }

  MappedMover mapped;
  StagedMover staged;
};

/// One client as one worker sees it. The client's own tables change while other workers run, so
/// each worker has its own index of what it may touch, which changes only in Worker::call.
class ClientView final : public QueueScheduler, private WorkSource {
 public:
  /// For the control thread, as is the destructor.
  ClientView(Worker& worker, channel::ClientHeader& shared, std::mutex* reductions,
             std::string label, const AsyncEvents& events, std::shared_ptr<Account> account);
  ~ClientView();

  Worker& worker() const { return worker_; }
  ClientMovers& movers() { return movers_; }
  const ClientMovers& movers() const { return movers_; }
  const ClientContext& context() const { return context_; }
  SlotIndex<const AddressHandle>& addresses() { return addresses_; }

  /// As Worker::call, but only with none of the client's batches in flight. This is how its QPs are
  /// destroyed or reset, so that no copy uses them afterwards.
  ///
  /// A copier may take for ever, so this does not wait. It throws `copies_in_flight()`, and holds
  /// the client back until the call is repeated with success.
  void call(absl::FunctionRef<void()> task);

  /// Fails the copies that wait for the client's copier, and all later ones. From the worker's next
  /// pass on, no batch is in flight.
  void abandon_copies();

  /// The staging ring's file, for the client. The first call makes the ring, and charges `account`.
  Fd staging_file(const std::shared_ptr<Account>& account);

  /// For each UD QP. The first call charges `account` for UD packets that wait for the copier.
  void reserve_for_ud(const std::shared_ptr<Account>& account);

  /// The eventfd, for the client.
  Fd wake_file() const { return duplicate(wake.get()); }

  /// How many of this client's QPs and SRQs the worker has.
  uint32_t load() const { return load_; }

  void add(WorkQueue& queue);
  void add(Srq& srq);

  /// The queue has been destroyed, and so has released its share of the budget.
  void remove_queue(uint32_t handle);
  void remove(const Srq& srq);

 private:
  struct Staging {
    Charge charge;
    SharedMemory ring;
  };

  void take_work() override;
  void on_memory_fault() override;
  void on_completion() override { worker_.sources().watch(*this); }
  void revisit(const WorkQueue& queue) override;
  RequestBudget& budget() override { return budget_; }

  void add_load(uint32_t& of_worker);
  void remove_load(uint32_t& of_worker);

  Worker& worker_;
  std::optional<Staging> staging_;  // Made for the first QP.
  std::optional<Charge> ud_packets_;
  ClientMovers movers_;
  BatchQueue batches_;
  const ClientContext context_;
  RequestBudget budget_;
  SlotIndex<WorkQueue> queues_;
  SlotIndex<Srq> srqs_;
  SlotIndex<const AddressHandle> addresses_;
  uint32_t load_ = 0;
  uint32_t next_slot_ = 0;  // The next `take_work` gives its allowance from this slot on.
};

}  // namespace braid::device
