#include "transport/copy/copy_runner.h"

#include <algorithm>
#include <cassert>

#include "transport/base/serial.h"

namespace braid {

void CopyRunner::run(List<Batch>& batches) {
  for (bool again = true; again;) {
    all_started_ = all_started_ || start(batches);
    again = running_ > 0 && (collect(batches) || (!all_started_ && running_ == 0));
  }
}

// Returns false if a copy must wait until another mover has finished.
inline bool CopyRunner::start(List<Batch>& batches) {
  for (Batch* batch = batches.front(); batch != nullptr; batch = batch->link.next()) {
    while (batch->started < batch->copies.size()) {
      const std::span<const Copy> rest = std::span(batch->copies).subspan(batch->started);
      Mover* const mover = mover_for(rest.front());
      if (running_ > 0 && mover != mover_) return false;
      if (mover == nullptr) {
        fail_next(*batch);
        continue;
      }
      size_t count = 1;
      while (count < rest.size() && mover_for(rest[count]) == mover) ++count;
      mover_ = mover;
      running_ += count;
      batch->started += count;
      mover->start(rest.first(count));
    }
  }
  return true;
}

// Returns whether a copy has failed.
inline bool CopyRunner::collect(List<Batch>& batches) {
  auto [succeeded, failed] = mover_->poll();
  assert(succeeded + failed <= running_);
  running_ -= succeeded;
  Batch* batch = batches.front();
  for (; batch != nullptr; batch = batch->link.next()) {
    const size_t count = std::min(succeeded, batch->started - batch->finished);
    batch->finished += count;
    succeeded -= count;
    if (batch->finished < batch->started) break;
  }
  if (!failed) return false;

  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): the failed copy was running.
  fail_next(*batch);
  // The mover has dropped the later copies. They start again, unless they depend on the failed one.
  for (; batch != nullptr; batch = batch->link.next()) batch->started = batch->finished;
  running_ = 0;
  all_started_ = false;
  return true;
}

[[gnu::cold, gnu::noinline]] bool CopyRunner::is_cancelled(const Copy& copy) const {
  const auto failure = first_failures_.find(copy.owner);
  return failure != first_failures_.end() && !before(copy.sequence, failure->second);
}

[[gnu::cold, gnu::noinline]] void CopyRunner::fail_next(Batch& batch) {
  Copy& copy = batch.copies[batch.finished++];
  batch.started = batch.finished;
  copy.failed = batch.has_failures = true;
  uint16_t& first = first_failures_.try_emplace(copy.owner, copy.sequence).first->second;
  if (before(copy.sequence, first)) first = copy.sequence;
}

}  // namespace braid
