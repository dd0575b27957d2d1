#include "drivers/memory/staged_mover.h"

#include <sched.h>

#include <algorithm>
#include <cstring>

namespace braid {
namespace {

using channel::kCacheLine;
using channel::StagedCopy;
using channel::StagingHeader;

constexpr uint32_t kRoomBytes = StagingHeader::kFileBytes - StagingHeader::kFirstByte;
static_assert(sizeof(AtomicOperands) == sizeof(channel::StagedAtomic));

uint32_t offset_of(uint64_t position) { return StagingHeader::kFirstByte + position % kRoomBytes; }

uint32_t staged_bytes(const Copy& copy) {
  return copy.is_atomic() ? sizeof(AtomicOperands) : copy.length;
}

StagedCopy::Kind kind_of(const Copy& copy) {
  using enum StagedCopy::Kind;
  switch (copy.kind) {
    case Copy::Kind::kLoad:
      return kLoad;
    case Copy::Kind::kStore:
      return copy.length > kMaxTailBytes ? kStore : kStoreInOrder;
    case Copy::Kind::kStoreAscending:
      return kStoreAscending;
    case Copy::Kind::kReduce:
      return kReduce;
    case Copy::Kind::kFetchAdd:
      return kFetchAdd;
    default:
      return kCompareSwap;
  }
}

/// Whether `next` may be made as a part of `run`, whose bytes become visible in any order.
bool continues(const StagedCopy& run, const Copy& next) {
  using enum StagedCopy::Kind;
  const bool merges = run.kind == kLoad || run.kind == kStore || run.kind == kReduce;
  return merges && next.address == run.address + run.length && kind_of(next) == run.kind &&
         next.reduction == run.reduction && run.length + next.length <= StagedCopy::kMaxBytes;
}

// A long run gets the alignment that it has in the program, since the kernel's copy is fastest so.
// A short one follows the last run directly, so that the copier makes both with one system call.
uint64_t position_for(const Copy& copy, uint64_t end) {
  const uint32_t bytes = staged_bytes(copy);
  if (end % kRoomBytes + kCacheLine + bytes > kRoomBytes) end += kRoomBytes - end % kRoomBytes;
  return bytes > kMaxTailBytes ? end + (copy.address - end) % kCacheLine : end;
}

}  // namespace

void StagedMover::start(std::span<const Copy> copies) {
  waiting_.push_back(copies);
  stage_waiting();
}

void StagedMover::stage_waiting() {
  if (abandoned_) return;
  const size_t runs_before = runs_.size();
  while (!waiting_.empty()) {
    const size_t staged = stage_run(waiting_.front());
    if (staged == 0) break;
    waiting_.front() = waiting_.front().subspan(staged);
    if (waiting_.front().empty()) waiting_.pop_front();
  }
  if (runs_.size() == runs_before) return;
  header().worker_core.store(sched_getcpu(), std::memory_order_relaxed);
  header().posted.store(finished_ + runs_.size());
  const uint64_t bytes = end_ - runs_.front().position;
  waker_.on_posted(bytes, bytes >= StagedCopy::kMaxBytes || !waiting_.empty());
}

void StagedMover::abandon() {
  abandoned_ = true;
  waker_.cancel();
}

// Stages as many of the first copies as make one run and have room, and returns how many.
size_t StagedMover::stage_run(std::span<const Copy> copies) {
  if (runs_.size() == StagingHeader::kMaxCopies) return 0;
  if (runs_.empty()) end_ = 0;  // The start of the ring is the most likely to be in the cache.
  const Copy& first = copies.front();
  const uint64_t position = position_for(first, end_);
  StagedCopy run{first.address, offset_of(position), 0, kind_of(first), first.reduction};
  size_t count = 0;
  for (; count < copies.size() && (count == 0 || continues(run, copies[count])); ++count) {
    const uint32_t bytes = staged_bytes(copies[count]);
    const uint32_t length = run.length + bytes;
    if (run.offset + length > StagingHeader::kFileBytes || !has_room_until(position + length))
      break;
    if (run.kind != StagedCopy::Kind::kLoad) {
      std::memcpy(ring_ + run.offset + run.length, copies[count].buffer, bytes);
    }
    run.length = length;
  }
  if (count == 0) return 0;
  header().copy_at(finished_ + runs_.size()) = run;
  runs_.push_back({copies.first(count), position, run.length});
  end_ = position + run.length;
  return count;
}

bool StagedMover::has_room_until(uint64_t position) const {
  return runs_.empty() || position - runs_.front().position <= kRoomBytes;
}

Mover::Progress StagedMover::poll() {
  // `stopped` is read first, because `finished` is final only once that is set.
  const bool stopped = header().stopped.load() != 0;
  Progress progress;
  size_t finished = std::min<size_t>(header().finished.load() - finished_, runs_.size());
  if (finished > 0) waker_.on_finished(finished == runs_.size());
  for (; finished > 0; --finished, ++finished_) {
    progress.succeeded += finish(runs_.pop_front(), UINT32_MAX);
  }
  if (stopped && !runs_.empty()) {
    // A copier that claims every byte has still failed, so its last copy counts as the failed one.
    Run failed = runs_.front();
    failed.copies = failed.copies.first(failed.copies.size() - 1);
    progress.succeeded += finish(failed, header().good_bytes.load());
  }
  progress.failed = (stopped || abandoned_) && !(runs_.empty() && waiting_.empty());
  progress.failed ? drop_all() : stage_waiting();
  return progress;
}

// Takes the results of the run's copies that are within `good_bytes`, and returns how many are.
size_t StagedMover::finish(const Run& run, uint32_t good_bytes) {
  const uint8_t* const results = ring_ + offset_of(run.position);
  uint32_t at = 0;
  size_t count = 0;
  for (const Copy& copy : run.copies) {
    const uint32_t bytes = staged_bytes(copy);
    if (bytes > good_bytes - at) break;
    if (copy.kind == Copy::Kind::kLoad || copy.is_atomic()) {
      std::memcpy(copy.buffer, results + at, bytes);
    }
    at += bytes;
    bytes_moved_ += copy.length;
    ++count;
  }
  return count;
}

void StagedMover::drop_all() {
  finished_ += runs_.size();
  while (!runs_.empty()) runs_.pop_front();
  while (!waiting_.empty()) waiting_.pop_front();
  header().finished.store(finished_);
  header().stopped.store(0);
}

}  // namespace braid
