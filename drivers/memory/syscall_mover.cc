#include "drivers/memory/syscall_mover.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "drivers/memory/word_copy.h"

namespace braid {
namespace {

constexpr uint64_t kWordBytes = 8;

// Leaves room for one more copy, even one that is stored a word at a time.
constexpr size_t kMaxElements = IOV_MAX - (kMaxTailBytes / kWordBytes + 1);

// Small enough to stay in the cache between the two calls.
constexpr size_t kMaxReducedBytes = 128 << 10;

bool is_store(const Copy& copy) { return copy.kind != Copy::Kind::kLoad; }
bool reduces(const Copy& copy) { return copy.kind == Copy::Kind::kReduce; }

}  // namespace

SyscallMover::SyscallMover(Route route, pid_t pid, Fd memory_file, std::mutex* atomics,
                           uint64_t anchor, StoreOrder store_order)
    : CpuMover(atomics),
      route_(route),
      pid_(pid),
      memory_file_(std::move(memory_file)),
      anchor_(anchor),
      store_order_(store_order),
      local_{{&anchor_byte_, anchor != 0 ? 1U : 0U}},
      remote_{{reinterpret_cast<void*>(anchor), local_.front().iov_len}} {}

// A name can be faked with a mount. But of the files in /proc that their owner may write, only this
// one has every 64-bit offset.
bool SyscallMover::is_memory_file(int fd) {
  constexpr off_t kAddressInUpperHalf = INT64_MIN / 2;
  struct statfs filesystem{};
  struct stat file{};
  return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC &&
         fstat(fd, &file) == 0 && file.st_mode == (S_IFREG | S_IRUSR | S_IWUSR) &&
         lseek(fd, kAddressInUpperHalf, SEEK_SET) == kAddressInUpperHalf;
}

// A write to the file from a null buffer tells whether the address space lives, without taking its
// memory-map lock. The kernel writes nothing, with no error, if the address space has gone. If not,
// it fails on the buffer before it looks at any mapping. A read would wait for that lock.
bool SyscallMover::is_found_gone() const {
  if (memory_file_) return syscall(SYS_pwrite64, memory_file_.get(), nullptr, 1L, 0L) == 0;
  uint8_t byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{reinterpret_cast<void*>(anchor_), 1};
  return process_vm_readv(pid_, &local, 1, &remote, 1, 0) < 0 && errno != ENOMEM;
}

bool SyscallMover::can_read(uint64_t address) {
  uint8_t byte = 0;
  const Copy copy{.address = address, .buffer = &byte, .length = 1, .kind = Copy::Kind::kLoad};
  const Traffic before = traffic_;
  const bool readable = perform({&copy, 1}) == 1;
  traffic_ = before;  // The byte is not the program's traffic.
  return readable;
}

size_t SyscallMover::perform(std::span<const Copy> copies) {
  size_t done = 0;
  while (done < copies.size()) {
    const std::span<const Copy> rest = copies.subspan(done);
    const Copy& copy = rest.front();
    size_t attempted = 1;
    size_t succeeded = 0;
    if (copy.is_atomic()) {
      succeeded = perform_atomic(copy) ? 1 : 0;
    } else if (reduces(copy)) {
      succeeded = perform_reductions(rest, attempted);
    } else if (needs_fences(copy)) {
      succeeded = perform_fenced(copy) ? 1 : 0;
    } else {
      succeeded = perform_run(rest, attempted);
    }
    done += succeeded;
    if (succeeded < attempted) break;
  }
  return done;
}

// Whether the copy is a store that must not pass earlier stores, on a processor that would let it.
// Mover::start says which stores may pass.
bool SyscallMover::needs_fences(const Copy& copy) const {
  const bool may_pass = copy.kind == Copy::Kind::kStore && copy.length > kMaxTailBytes;
  return store_order_ == StoreOrder::kWeak && is_store(copy) && !may_pass;
}

// Makes the store with a system call after a fence, or with one for each word if the words must
// ascend. The kernel copies with plain stores, and promises no barrier between the elements of one
// call. A fence here orders the kernel's stores too, since the kernel makes them in this thread.
bool SyscallMover::perform_fenced(const Copy& copy) {
  Copy piece = copy;
  for (uint32_t left = copy.length; left > 0; left -= piece.length) {
    const bool ascends = copy.kind == Copy::Kind::kStoreAscending;
    piece.length = ascends ? bytes_in_word(piece.address, left) : left;
    std::atomic_thread_fence(std::memory_order_release);
    if (size_t attempted = 0; perform_run({&piece, 1}, attempted) == 0) return false;
    piece.address += piece.length;
    piece.buffer += piece.length;
  }
  return true;
}

size_t SyscallMover::perform_run(std::span<const Copy> copies, size_t& attempted) {
  const bool store = is_store(copies.front());
  local_.resize(1);
  remote_.resize(1);
  for (attempted = 0; attempted < copies.size() && local_.size() < kMaxElements; ++attempted) {
    const Copy& copy = copies[attempted];
    if (copy.is_atomic() || reduces(copy) || is_store(copy) != store) break;
    if (attempted > 0 && needs_fences(copy)) break;
    add(copy);
  }

  const std::optional<size_t> moved =
      route_ == Route::kCrossMemoryAttach ? transfer_by_pid(store) : std::nullopt;
  size_t bytes = moved ? *moved : transfer_by_file(store);
  (moved ? traffic_.cross_memory_attach : traffic_.memory_file) += bytes;
  size_t succeeded = 0;
  for (; succeeded < attempted && bytes >= copies[succeeded].length; ++succeeded) {
    bytes -= copies[succeeded].length;
  }
  return succeeded;
}

// A run is fetched with one call and put back with another. Its addresses only rise, so that no two
// of its reductions start from the same old value.
size_t SyscallMover::perform_reductions(std::span<const Copy> copies, size_t& attempted) {
  const auto lock = lock_atomics();
  totals_.resize(kMaxReducedBytes);
  moves_.clear();
  uint64_t end = 0;
  size_t used = 0;
  for (const Copy& copy : copies) {
    const bool fits = used + copy.length <= totals_.size();
    if (!reduces(copy) || copy.address < end || !fits) break;
    moves_.push_back({.address = copy.address,
                      .buffer = &totals_[used],
                      .length = copy.length,
                      .kind = Copy::Kind::kLoad});
    end = copy.address + copy.length;
    used += copy.length;
  }
  attempted = moves_.size();
  moves_.resize(perform(moves_));
  for (size_t i = 0; i < moves_.size(); ++i) {
    copies[i].reduction.apply({copies[i].buffer, copies[i].length}, moves_[i].buffer);
    moves_[i].kind = Copy::Kind::kStore;
  }
  return perform(moves_);
}

void SyscallMover::add(const Copy& copy) {
  auto* target = reinterpret_cast<uint8_t*>(copy.address);
  if (remote_.size() > 1 &&
      static_cast<uint8_t*>(remote_.back().iov_base) + remote_.back().iov_len == target) {
    remote_.back().iov_len += copy.length;
  } else {
    remote_.push_back({target, copy.length});
  }

  if (copy.kind != Copy::Kind::kStoreAscending) {
    local_.push_back({copy.buffer, copy.length});
    return;
  }
  for (uint64_t at = 0; at < copy.length;) {
    const uint64_t size = bytes_in_word(copy.address + at, copy.length - at);
    local_.push_back({copy.buffer + at, size});
    at += size;
  }
}

std::optional<size_t> SyscallMover::transfer_by_pid(bool store) {
  const auto call = store ? process_vm_writev : process_vm_readv;
  const ssize_t moved = call(pid_, local_.data(), local_.size(), remote_.data(), remote_.size(), 0);
  if (moved > 0) return moved - local_.front().iov_len;
  if (moved == 0 || errno == ENOMEM || (errno == EFAULT && anchor_ == 0)) return 0;
  route_ = Route::kMemoryFile;
  return std::nullopt;
}

size_t SyscallMover::transfer_by_file(bool store) {
  size_t total = 0;
  const iovec* local = local_.data() + 1;
  for (const iovec& remote : std::span(remote_).subspan(1)) {
    int count = 0;
    for (size_t bytes = 0; bytes < remote.iov_len;) bytes += local[count++].iov_len;
    const auto call = store ? pwritev : preadv;
    const ssize_t moved =
        call(memory_file_.get(), local, count, reinterpret_cast<off_t>(remote.iov_base));
    total += std::max<ssize_t>(moved, 0);
    gone_ = !memory_file_ || (moved == 0 && remote.iov_len > 0);
    if (moved != static_cast<ssize_t>(remote.iov_len)) break;
    local += count;
  }
  return total;
}

}  // namespace braid
