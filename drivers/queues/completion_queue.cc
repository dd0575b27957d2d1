#include "drivers/queues/completion_queue.h"

namespace braid::device {

CompletionQueue::CompletionQueue(uint32_t handle, RingMemory memory, uint32_t depth,
                                 uint32_t workers, CompletionChannel* completion_channel,
                                 const AsyncEvents& events)
    : handle_(handle), memory_(std::move(memory)), depth_(depth), events_(events) {
  if (completion_channel != nullptr) channel_.emplace(*completion_channel);
  for (uint32_t worker = 0; worker < workers; ++worker) {
    producers_.push_back({&header().ring(worker, depth)});
  }
}

bool CompletionQueue::push(uint32_t worker, const ibv_wc& completion, const Context& context) {
  Producer& producer = producers_[worker];
  if (!has_room(producer)) return false;
  const bool solicited = context.solicited || completion.status != IBV_WC_SUCCESS;
  channel::Cqe& cqe = producer.ring->entry(producer.produced, depth_);
  cqe.completion = completion;
  cqe.queue = context.queue;
  cqe.sends_retired = context.sends_retired;
  cqe.solicited = solicited ? 1 : 0;
  cqe.in_stream = context.in_stream ? 1 : 0;
  cqe.sequence.store(++producer.produced, std::memory_order_release);
  if (channel_) notify(solicited);
  return true;
}

std::vector<CompletionQueue::Held> CompletionQueue::held_entries() const {
  std::vector<Held> held;
  held.reserve(producers_.size());
  for (const Producer& producer : producers_) {
    held.push_back({producer.ring->consumed.load(std::memory_order_acquire), producer.produced});
  }
  return held;
}

void CompletionQueue::require_room(std::span<const Held> held, const CompletionQueue& spare,
                                   uint32_t most_entries) const {
  spare.require_unused();
  uint64_t count = 0;
  for (const Held& each : held) count += each.end - each.first;
  require(count <= std::min(most_entries, spare.depth_) && !overflowed_,
          "the CQ has overflowed, or holds more completions than its new size; first poll some");
}

void CompletionQueue::copy_ring(size_t worker, Held held, CompletionQueue& spare) const {
  for (uint32_t position = held.first; position != held.end; ++position) {
    channel::Cqe& cqe = spare.producers_[worker].ring->entry(position, spare.depth_);
    cqe.copy_from(producers_[worker].ring->entry(position, depth_));
    cqe.sequence = position + 1;
  }
}

void CompletionQueue::copy_entries(std::span<const Held> held, CompletionQueue& spare,
                                   uint32_t most_entries) const {
  require_room(held, spare, most_entries);
  for (size_t worker = 0; worker < held.size(); ++worker) {
    // A new ring is all zeros, and the CQE at position UINT32_MAX has the sequence zero. So that
    // slot is given another sequence, or the client could take it for a CQE.
    spare.producers_[worker].ring->entry(UINT32_MAX, spare.depth_).sequence = held[worker].first;
    copy_ring(worker, held[worker], spare);
  }
}

void CompletionQueue::swap_rings(std::span<const Held> copied, CompletionQueue& spare,
                                 uint32_t most_entries) {
  std::vector<Held> held(copied.begin(), copied.end());
  for (size_t worker = 0; worker < held.size(); ++worker)
    held[worker].end = producers_[worker].produced;
  require_room(held, spare, most_entries);

  for (size_t worker = 0; worker < held.size(); ++worker) {
    Producer& producer = producers_[worker];
    copy_ring(worker, {copied[worker].end, producer.produced}, spare);
    std::swap(producer.ring, spare.producers_[worker].ring);
    producer.ring->consumed = producer.consumed = held[worker].first;
  }
  spare.header().armed = header().armed.load();
  std::swap(memory_, spare.memory_);
  std::swap(depth_, spare.depth_);
}

bool CompletionQueue::has_room(Producer& producer) {
  if (overflowed_.load(std::memory_order_relaxed)) return false;
  if (producer.produced - producer.consumed < depth_) return true;
  producer.consumed = producer.ring->consumed.load(std::memory_order_acquire);
  if (producer.produced - producer.consumed < depth_) return true;
  if (!overflowed_.exchange(true)) events_.raise({IBV_EVENT_CQ_ERR, handle_});
  return false;
}

// Raises the event if the CQ is armed. The client arms and then looks for CQEs; a worker publishes
// a CQE and then looks at `armed`. Both fence in between, so at least one sees the other.
void CompletionQueue::notify(bool solicited) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const uint32_t armed = header().armed.load(std::memory_order_relaxed);
  if (armed == 0 || (armed == channel::CqHeader::kArmedForSolicited && !solicited)) return;
  raise_event();
}

void CompletionQueue::raise_event() {
  if (channel_ && header().armed.exchange(0) != 0) (*channel_)->cqs.raise(handle_);
}

}  // namespace braid::device
