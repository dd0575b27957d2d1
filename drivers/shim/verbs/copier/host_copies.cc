#include "drivers/shim/verbs/copier/host_copies.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drivers/os/bare/word_copy.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/verbs/copier/guarded_copy.h"

namespace braid::shim {
namespace {

using channel::StagedCopy;
using channel::StagingHeader;
using Kind = StagedCopy::Kind;

constexpr uint32_t kWordBytes = 8;

// The kernel takes longer over this many bytes, or this many pieces, than a CopyGuard takes to
// make.
constexpr uint32_t kBytesToGuard = 32 << 10;
constexpr uint32_t kPiecesToGuard = 32;

// Held for each reduction in this process, so that those of two copiers lose nothing to each other.
pthread_mutex_t reductions = PTHREAD_MUTEX_INITIALIZER;

// A fork does not wait for the mutex, since a slow page can keep a copier in a reduction.
[[gnu::constructor]] void guard_forks() {
  pthread_atfork(nullptr, nullptr, [] { pthread_mutex_init(&reductions, nullptr); });
}

void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

uint32_t bytes_of_result(ssize_t result) { return std::max<ssize_t>(result, 0); }

bool is_store(Kind kind) { return kind >= Kind::kStore && kind <= Kind::kStoreAscending; }

/// The length of the piece that begins `at` bytes into the copy. The kernel stores a piece's bytes
/// in any order, so a copy that must ascend has a piece for each word.
uint32_t piece_bytes(const StagedCopy& copy, uint32_t at) {
  const uint32_t in_word = kWordBytes - (copy.address + at) % kWordBytes;
  return std::min(copy.length - at, copy.kind == Kind::kStoreAscending ? in_word : copy.length);
}

bool shares_call(const StagedCopy& last, const StagedCopy& next) {
  const bool same_way = last.kind == Kind::kLoad ? next.kind == Kind::kLoad : is_store(next.kind);
  return same_way && next.offset == last.offset + last.length;
}

bool is_plain(const StagedCopy& copy) { return copy.kind == Kind::kLoad || is_store(copy.kind); }

bool begins_with_enough_to_guard(std::span<const StagedCopy> copies) {
  uint32_t bytes = 0;
  uint32_t pieces = 0;
  for (const StagedCopy& copy : copies) {
    if (!is_plain(copy)) break;
    bytes += copy.length;
    pieces += copy.kind == Kind::kStoreAscending ? (copy.length + kWordBytes - 1) / kWordBytes : 1;
    if (bytes >= kBytesToGuard || pieces >= kPiecesToGuard) return true;
  }
  return false;
}

// The fence keeps a kStoreInOrder behind the earlier copies.
void copy_in_any_order(uint8_t* target, Bytes source) {
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(target, source.data(), source.size());
}

// Has the kernel add zero to the word atomically, which fails if the program may not write there.
bool kernel_can_write(uint64_t address) {
  uint32_t unused = 0;
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, address,
                 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

// The futex call also fails on a page that a userfaultfd withholds. The advice waits for that page.
bool is_writable(uint64_t address) {
  const uint64_t page = address - address % getpagesize();
  return kernel_can_write(address) || madvise(pointer_to(page), 1, MADV_POPULATE_WRITE) == 0;
}

Copied outcome_of(const StagedCopy& copy, uint32_t good_bytes) {
  return good_bytes == copy.length ? Copied{1} : Copied{0, true, good_bytes};
}

}  // namespace

Copied HostCopies::make(std::span<const StagedCopy> copies) {
  const StagedCopy& first = copies.front();
  if (first.is_atomic()) return apply_atomic(first);
  if (first.kind == Kind::kReduce) return reduce(first);
  if (begins_with_enough_to_guard(copies)) {
    if (const size_t count = copy_directly(copies)) return {count};
  }
  return needs_fences(first) ? transfer_fenced(first) : transfer(copies);
}

bool HostCopies::needs_fences(const StagedCopy& copy) const {
  return !shows_stores_in_order_ &&
         (copy.kind == Kind::kStoreInOrder || copy.kind == Kind::kStoreAscending);
}

bool HostCopies::load_into(uint64_t address, MutableBytes into) const {
  const ssize_t loaded =
      pwrite(file_, pointer_to(address), into.size(), StagingHeader::kScratchOffset);
  std::ranges::copy_n(ring_ + StagingHeader::kScratchOffset, std::ssize(into), into.begin());
  return loaded == std::ssize(into);
}

// Returns how many of the first copies it has made. It stops after a run's worth, so that the
// worker hears of them. After a fault the kernel makes the copy again, and so finds its good bytes.
size_t HostCopies::copy_directly(std::span<const StagedCopy> copies) const {
  CopyGuard guard;
  size_t count = 0;
  uint32_t bytes = 0;
  for (const StagedCopy& copy : copies) {
    if (!is_plain(copy) || bytes >= StagedCopy::kMaxBytes) break;
    auto* target = static_cast<uint8_t*>(pointer_to(copy.address));
    uint8_t* source = ring_ + copy.offset;
    if (copy.kind == Kind::kLoad) std::swap(target, source);
    const auto function = copy.kind == Kind::kStoreAscending ? copy_ascending : copy_in_any_order;
    if (!guard.copy(function, target, {source, copy.length})) break;
    bytes += copy.length;
    ++count;
  }
  return count;
}

Copied HostCopies::transfer(std::span<const StagedCopy> copies) {
  size_t joined = 0;
  size_t pieces = 0;
  for (; joined < copies.size(); ++joined) {
    const StagedCopy& next = copies[joined];
    if (joined > 0 && (needs_fences(next) || !shares_call(copies[joined - 1], next))) break;
    const size_t with_next = add_pieces(next, pieces);
    if (with_next > pieces_.size()) break;
    pieces = with_next;
  }
  const StagedCopy& first = copies.front();
  const auto call = first.kind == Kind::kLoad ? pwritev : preadv;
  uint32_t moved =
      bytes_of_result(call(file_, pieces_.data(), static_cast<int>(pieces), first.offset));
  if (joined == 1) return outcome_of(first, moved);

  // The kernel may stop short of the faulty byte, so a copy fails only when it is tried alone.
  size_t count = 0;
  for (; count < joined && moved >= copies[count].length; ++count) moved -= copies[count].length;
  return count > 0 ? Copied{count} : transfer(copies.first(1));
}

// Appends the copy's pieces to the first `count`. Returns the new count, even if they do not fit.
size_t HostCopies::add_pieces(const StagedCopy& copy, size_t count) {
  for (uint32_t at = 0; at < copy.length; at += piece_bytes(copy, at), ++count) {
    if (count < pieces_.size()) {
      pieces_[count] = {pointer_to(copy.address + at), piece_bytes(copy, at)};
    }
  }
  return count;
}

// A fence here orders the kernel's stores too, since the kernel makes them in this thread.
Copied HostCopies::transfer_fenced(const StagedCopy& store) const {
  uint32_t at = 0;
  for (; at < store.length; at += piece_bytes(store, at)) {
    std::atomic_thread_fence(std::memory_order_release);
    const uint32_t bytes = piece_bytes(store, at);
    if (pread(file_, pointer_to(store.address + at), bytes, store.offset + at) != bytes) break;
  }
  return outcome_of(store, at);
}

// Loads what is in memory into the ring's scratch space, combines it there, and stores it back.
Copied HostCopies::reduce(const StagedCopy& copy) const {
  const Lock lock(reductions);
  uint32_t done = 0;
  while (done < copy.length) {
    void* const target = pointer_to(copy.address + done);
    const uint32_t wanted = std::min(copy.length - done, StagingHeader::kScratchBytes);
    uint32_t bytes = bytes_of_result(pwrite(file_, target, wanted, StagingHeader::kScratchOffset));
    bytes -= bytes % copy.reduction.element_bytes();
    copy.reduction.apply({ring_ + copy.offset + done, bytes},
                         ring_ + StagingHeader::kScratchOffset);
    bytes = bytes_of_result(pread(file_, target, bytes, StagingHeader::kScratchOffset));
    done += bytes;
    if (bytes < wanted) break;
  }
  return outcome_of(copy, done);
}

// The processor's own atomic is needed, because other processes' copiers and the daemon's workers
// may reach the same word.
Copied HostCopies::apply_atomic(const StagedCopy& copy) const {
  if (copy.address % kWordBytes != 0 || !is_writable(copy.address)) return {.failed = true};
  const std::atomic_ref word(*static_cast<uint64_t*>(pointer_to(copy.address)));
  auto atomic = load<channel::StagedAtomic>(ring_ + copy.offset);
  atomic.original = atomic.compare;
  if (copy.kind == Kind::kFetchAdd) {
    atomic.original = word.fetch_add(atomic.operand);
  } else {
    word.compare_exchange_strong(atomic.original, atomic.operand);
  }
  store(ring_ + copy.offset, atomic);
  return {1};
}

}  // namespace braid::shim
