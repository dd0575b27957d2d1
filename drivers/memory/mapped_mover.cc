#include "drivers/memory/mapped_mover.h"

#include <algorithm>
#include <cstring>

#include "drivers/os/bare/word_copy.h"

namespace braid {
namespace {

// An MR larger than a core's own cache has left that cache before it is written again. A plain
// store would then read each line from memory only to overwrite it, and push packet buffers out.
constexpr size_t kLargestCachedMr = 2 << 20;
constexpr uint32_t kShortestStreamedStore = 1024;
static_assert(kShortestStreamedStore > kMaxTailBytes,
              "a tail must not be streamed, or it could become visible before its body");

// Fewer stores than this do not repay the fence after them, and belong to a short message, which
// the program is likely to read at once.
constexpr size_t kShortestStreamedRun = 8;

bool may_stream(const Copy& copy) {
  return copy.length >= kShortestStreamedStore && copy.kind == Copy::Kind::kStore &&
         copy.view->bytes > kLargestCachedMr;
}

bool begins_streamed_run(std::span<const Copy> copies) {
  return copies.size() >= kShortestStreamedRun &&
         std::ranges::all_of(copies.first(kShortestStreamedRun), may_stream);
}

CopyEnds ends_of(const Copy& store) { return {store.view->at(store.address), store.buffer}; }

// The processor's own atomic is needed, because a client's copier may reach the same word. One
// that crossed a cache line would lock the memory bus, so the word must be aligned.
bool apply_atomic(const Copy& atomic, uint8_t* in_program) {
  if (atomic.address % sizeof(uint64_t) != 0) return false;
  const std::atomic_ref word(*reinterpret_cast<uint64_t*>(in_program));
  uint64_t found = word.load();
  while (!word.compare_exchange_weak(found, atomic.apply_atomic(found))) {
  }
  return true;
}

}  // namespace

size_t MappedMover::perform(std::span<const Copy> copies) {
  size_t done = 0;
  while (done < copies.size()) {
    const std::span<const Copy> rest = copies.subspan(done);
    if (begins_streamed_run(rest)) {
      const std::span run(rest.begin(), std::ranges::find_if_not(rest, may_stream));
      const size_t succeeded = perform_streamed(run);
      done += succeeded;
      if (succeeded < run.size()) break;
    } else if (perform_first(rest)) {
      ++done;
    } else {
      break;
    }
  }
  return done;
}

// Makes the first of the copies, and may prefetch for the second.
bool MappedMover::perform_first(std::span<const Copy> copies) {
  const Copy& copy = copies.front();
  if (copy.view->is_broken()) return false;
  uint8_t* const in_program = copy.view->at(copy.address);
  if (copy.kind == Copy::Kind::kLoad) {
    std::memcpy(copy.buffer, in_program, copy.length);  // Nothing polls a packet's words.
  } else if (copy.kind == Copy::Kind::kReduce) {
    const auto lock =
        reductions_ != nullptr ? std::unique_lock(*reductions_) : std::unique_lock<std::mutex>();
    copy.reduction.apply({copy.buffer, copy.length}, in_program);
  } else if (copy.is_atomic()) {
    if (!apply_atomic(copy, in_program)) return false;
  } else if (copy.kind == Copy::Kind::kStoreAscending) {
    copy_ascending(in_program, {copy.buffer, copy.length});
  } else {
    // To prefetch past the end of a shorter copy could take a line from a thread that polls it.
    const bool prefetches = copies.size() > 1 && copies[1].length >= copy.length;
    std::atomic_thread_fence(std::memory_order_release);
    copy_whole_words(ends_of(copy), copy.length, ends_of(copies[prefetches ? 1 : 0]));
  }
  bytes_moved_ += copy.length;
  return !copy.view->is_broken();
}

// The run shares one fence, which waits for the stores to reach memory.
size_t MappedMover::perform_streamed(std::span<const Copy> run) {
  size_t succeeded = 0;
  for (const Copy& copy : run) {
    if (!copy.view->is_broken()) stream_whole_words(ends_of(copy), copy.length);
    if (copy.view->is_broken()) break;
    bytes_moved_ += copy.length;
    ++succeeded;
  }
  finish_streaming();
  return succeeded;
}

}  // namespace braid
