#pragma once

#include <cstdint>
#include <string>

#include "drivers/memory/process_memory.h"
#include "drivers/queues/qp/ud_queue.h"
#include "drivers/worker/worker.h"

namespace braid::device {

/// One client as one worker sees it. The client's own tables change while other workers run, so
/// each has an index of what it may touch, which changes only in Worker::call.
class ClientView final : public QueueScheduler, private WorkSource {
 public:
  /// For the control thread, as is the destructor.
  ClientView(Worker& worker, channel::ClientHeader& shared, std::unique_ptr<ProcessMemory> memory,
             std::string label, const AsyncEvents& events, std::shared_ptr<Account> account);
  ClientView(const ClientView&) = delete;
  ClientView& operator=(const ClientView&) = delete;
  ~ClientView();

  Worker& worker() const { return worker_; }
  ProcessMemory& memory() const { return *memory_; }
  const ClientContext& owner() const { return owner_; }
  SlotIndex<const AddressHandle>& addresses() { return addresses_; }

  /// The eventfd, for the client.
  Fd wake_file() const;

  /// How many of this client's QPs and SRQs the worker has.
  uint32_t load() const { return load_; }

  void add(WorkQueue& queue);
  void add(Srq& srq);

  /// The queue has been destroyed, and so has given back what it had borrowed.
  void remove_queue(uint32_t handle);
  void remove(const Srq& srq);

 private:
  void take_work() override;
  void on_memory_fault() override;
  void on_completion() override { worker_.sources().watch(*this); }
  void revisit(const WorkQueue& queue) override;
  RequestBudget& budget() override { return budget_; }

  void add_load();
  void remove_load();

  Worker& worker_;
  const std::unique_ptr<ProcessMemory> memory_;
  const Fd wake_;
  const ClientContext owner_;
  RequestBudget budget_;
  SlotIndex<WorkQueue> queues_;
  SlotIndex<Srq> srqs_;
  SlotIndex<const AddressHandle> addresses_;
  uint32_t load_ = 0;
  uint32_t next_slot_ = 0;  // Of the first queue that the next turn is for.
};

}  // namespace braid::device
