#include "drivers/worker/client_view.h"

namespace braid::device {

ClientView::ClientView(Worker& worker, channel::ClientHeader& shared, std::mutex* reductions,
                       std::string label, const AsyncEvents& events,
                       std::shared_ptr<Account> account)
    : WorkSource(shared, worker.index()),
      worker_(worker),
      movers_{MappedMover(reductions), StagedMover(worker.copier_wakers())},
      batches_(worker.batch_pool()),
      context_{std::move(label), events, worker.index(), pollers, batches_},
      budget_(std::move(account), context_.label) {
  worker_.call([this] { worker_.sources().add(*this); });
}

ClientView::~ClientView() {
  worker_.call([this] { worker_.sources().remove(*this); });
}

void ClientView::call(absl::FunctionRef<void()> task) {
  bool idle = false;
  worker_.call([&] {
    idle = batches_.is_idle();
    batches_.set_paused(!idle);
    if (idle) task();
  });
  if (!idle) throw copies_in_flight();
}

void ClientView::abandon_copies() {
  movers_.staged.abandon();
  batches_.abandon();
}

Fd ClientView::staging_file(const std::shared_ptr<Account>& account) {
  constexpr uint64_t kRingBytes = channel::StagingHeader::kFileBytes;
  if (!staging_) {
    // While the copier is stalled, the packets that wait for it take up to 5 MiB more.
    staging_ = {Charge(account, {.descriptors = 1,
                                 .mappings = 1,
                                 .address_bytes = kRingBytes,
                                 .memory_bytes = kRingBytes + (5 << 20)}),
                SharedMemory("braid-staging", kRingBytes)};
    worker_.call([this] { movers_.staged.attach(staging_->ring.mapping.data()); });
  }
  return duplicate(staging_->ring.fd.get());
}

// BatchQueue::has_room_for_ud allows 2,048 packets. Each may take 4 KiB, and a batch of as much.
void ClientView::reserve_for_ud(const std::shared_ptr<Account>& account) {
  if (!ud_packets_) ud_packets_.emplace(account, Amounts{.memory_bytes = 16 << 20});
}

void ClientView::add(WorkQueue& queue) {
  queues_.add(queue.handle(), queue);
  add_load(worker_.load.qps);
}

void ClientView::add(Srq& srq) {
  srqs_.add(srq.handle(), srq);
  add_load(worker_.load.srqs);
}

void ClientView::remove_queue(uint32_t handle) {
  queues_.remove(handle);
  remove_load(worker_.load.qps);
}

void ClientView::remove(const Srq& srq) {
  srqs_.remove(srq.handle());
  remove_load(worker_.load.srqs);
}

void ClientView::add_load(uint32_t& of_worker) {
  ++of_worker;
  ++load_;
  worker_.sources().watch(*this);
}

void ClientView::remove_load(uint32_t& of_worker) {
  --of_worker;
  if (--load_ > 0) return;
  worker_.sources().set_unused(*this);
  budget_.clear();
}

void ClientView::revisit(const WorkQueue& queue) {
  worker_.sources().watch(*this);
  doorbell->ring(channel::slot_of(queue.handle()));
}

// A queue that is left with work has its doorbell rung again, and the next turn begins after the
// queue at which this one ran out.
void ClientView::take_work() {
  constexpr uint32_t kEntriesPerTurn = 1024;
  const uint32_t first = std::exchange(next_slot_, 0);
  uint32_t allowance = kEntriesPerTurn;
  uint32_t none = 0;
  doorbell->collect([&](uint32_t slot) {
    if (slot < channel::Doorbell::kFirstSrq) {
      WorkQueue* queue = queues_.in_slot(slot);
      const bool has_turn = slot >= first && allowance > 0;
      if (queue == nullptr || queue->take_work(has_turn ? allowance : none)) return;
      if (slot >= first && next_slot_ == 0) next_slot_ = has_turn ? slot + 1 : slot;
      doorbell->ring(slot);
    } else if (Srq* srq = srqs_.in_slot(slot - channel::Doorbell::kFirstSrq)) {
      srq->take_work();
    }
  });
}

void ClientView::on_memory_fault() {
  if (batches_.is_abandoned()) std::ranges::for_each(queues_.objects(), &WorkQueue::silence);
}

}  // namespace braid::device
