#include "drivers/device/completion_queue.h"

namespace braid::device {

CompletionQueue::CompletionQueue(uint32_t handle, Mapping memory, uint32_t depth,
                                 CompletionChannel* completion_channel, const AsyncEvents& events)
    : handle_(handle), memory_(std::move(memory)), depth_(depth), events_(events) {
  if (completion_channel != nullptr) channel_.emplace(*completion_channel);
}

bool CompletionQueue::push(const ibv_wc& completion, uint32_t queue, uint32_t sends_retired,
                           bool solicited) {
  if (!has_room()) return false;
  channel::CqEntry& entry = header().entry(produced_, depth_);
  entry.completion = completion;
  entry.queue = queue;
  entry.sends_retired = sends_retired;
  entry.sequence.store(++produced_, std::memory_order_release);
  if (channel_) notify(solicited || completion.status != IBV_WC_SUCCESS);
  return true;
}

void CompletionQueue::swap_rings(CompletionQueue& spare, uint32_t most_entries) {
  spare.require_unused();
  const uint32_t consumed = header().consumed.load(std::memory_order_acquire);
  require(produced_ - consumed <= std::min({most_entries, depth_, spare.depth_}) && !overflowed_,
          "the CQ holds more completions than that");
  channel::CqHeader& fresh = spare.header();
  // The one position at which a zero would pass for an entry.
  fresh.entry(UINT32_MAX, spare.depth_).sequence = consumed;
  for (uint32_t position = consumed; position != produced_; ++position) {
    channel::CqEntry& entry = fresh.entry(position, spare.depth_);
    entry.copy_from(header().entry(position, depth_));
    entry.sequence = position + 1;
  }
  fresh.consumed = consumed_ = consumed;
  fresh.armed = header().armed.load();
  std::swap(memory_, spare.memory_);
  std::swap(depth_, spare.depth_);
}

bool CompletionQueue::has_room() {
  if (overflowed_) return false;
  if (produced_ - consumed_ < depth_) return true;
  consumed_ = header().consumed.load(std::memory_order_acquire);
  overflowed_ = produced_ - consumed_ >= depth_;
  if (overflowed_) events_.raise({IBV_EVENT_CQ_ERR, handle_});
  return !overflowed_;
}

// The client arms and then polls; we publish and then look. With both fenced, one sees the other.

void CompletionQueue::notify(bool solicited) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const uint32_t armed = header().armed.load(std::memory_order_relaxed);

  if (armed == 0 || (armed == channel::CqHeader::kArmedForSolicited && !solicited)) return;
  header().armed.store(0);
  (*channel_)->cqs.raise(handle_);
}

}  // namespace braid::device
