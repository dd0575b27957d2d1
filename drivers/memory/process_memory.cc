#include "drivers/memory/process_memory.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <climits>

#include "drivers/memory/word_copy.h"
#include "transport/message/messages.h"

namespace braid {
namespace {

constexpr uint64_t kWordBytes = 8;

// Leaves room for one more copy, even one that is stored a word at a time.
constexpr size_t kMaxElements = IOV_MAX - (InboundMessage::kMaxTailBytes / kWordBytes + 1);

// Small enough to stay in the cache between the two calls.
constexpr size_t kMaxReducedBytes = 128 << 10;

// A region larger than a core's own cache has left that cache before it is written again. A plain
// store would then read each line from memory only to overwrite it, and push packet buffers out.
constexpr size_t kLargestCachedMr = 2 << 20;
constexpr uint32_t kShortestStreamedStore = 1024;
static_assert(kShortestStreamedStore > InboundMessage::kMaxTailBytes,
              "a tail must not be streamed, or it could become visible before its body");

// Fewer stores than this do not repay the fence after them, and belong to a short message, which
// the program is likely to read at once.
constexpr size_t kShortestStreamedRun = 8;

bool may_stream(const Copy& copy) {
  return copy.length >= kShortestStreamedStore && copy.kind == Copy::Kind::kStore &&
         copy.view != nullptr && copy.view->bytes > kLargestCachedMr;
}

bool begins_streamed_run(std::span<const Copy> copies) {
  return copies.size() >= kShortestStreamedRun &&
         std::ranges::all_of(copies.first(kShortestStreamedRun), may_stream);
}

bool is_store(const Copy& copy) { return copy.kind != Copy::Kind::kLoad; }
bool reduces(const Copy& copy) { return copy.kind == Copy::Kind::kReduce; }
bool goes_alone(const Copy& copy) { return copy.is_atomic() || copy.view != nullptr; }

CopyEnds mapped_ends(const Copy& copy) {
  uint8_t* in_program = copy.view->at(copy.address);
  return is_store(copy) ? CopyEnds{in_program, copy.buffer} : CopyEnds{copy.buffer, in_program};
}

}  // namespace

ProcessMemory::ProcessMemory(Route route, pid_t pid, Fd memory_file, std::mutex* atomics,
                             uint64_t anchor, StoreOrder store_order)
    : route_(route),
      pid_(pid),
      memory_file_(std::move(memory_file)),
      atomics_(atomics),
      anchor_(anchor),
      store_order_(store_order),
      local_{{&anchor_byte_, anchor != 0 ? 1U : 0U}},
      remote_{{reinterpret_cast<void*>(anchor), local_.front().iov_len}} {}

// A name can be faked with a mount. But of the files in /proc that their owner may write, only this
// one has every 64-bit offset.
bool ProcessMemory::is_memory_file(int fd) {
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
bool ProcessMemory::is_found_gone() const {
  if (memory_file_) return syscall(SYS_pwrite64, memory_file_.get(), nullptr, 1L, 0L) == 0;
  uint8_t byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{reinterpret_cast<void*>(anchor_), 1};
  return process_vm_readv(pid_, &local, 1, &remote, 1, 0) < 0 && errno != ENOMEM;
}

bool ProcessMemory::can_read(uint64_t address) {
  uint8_t byte = 0;
  const Copy copy{.address = address, .buffer = &byte, .length = 1, .kind = Copy::Kind::kLoad};
  const Traffic before = traffic_;
  const bool readable = perform({&copy, 1}) == 1;
  traffic_ = before;  // The byte is not the program's traffic.
  return readable;
}

size_t ProcessMemory::perform(std::span<const Copy> copies) {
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
    } else if (copy.view == nullptr) {
      succeeded = perform_run(rest, attempted);
    } else if (begins_streamed_run(rest)) {
      succeeded = perform_streamed(rest, attempted);
    } else {
      succeeded = perform_mapped(rest) ? 1 : 0;
    }
    done += succeeded;
    if (succeeded < attempted) break;
  }
  return done;
}

// The first of the copies, which is not an atomic.
bool ProcessMemory::perform_mapped(std::span<const Copy> copies) {
  const Copy& copy = copies.front();
  if (copy.view->is_broken()) return false;
  const CopyEnds ends = mapped_ends(copy);
  if (reduces(copy)) {
    copy.reduction.apply({ends.source, copy.length}, ends.target);
  } else if (copy.kind == Copy::Kind::kStoreAscending) {
    copy_ascending(ends.target, {ends.source, copy.length});
  } else {
    // To prefetch past the end of a shorter copy could take a line from a thread that polls it.
    const bool prefetches =
        copies.size() > 1 && copies[1].view != nullptr && copies[1].length >= copy.length;
    std::atomic_thread_fence(std::memory_order_release);
    copy_whole_words(ends, copy.length, prefetches ? mapped_ends(copies[1]) : ends);
  }
  traffic_.mapped += copy.length + copy.lent;
  return !copy.view->is_broken();
}

// A run shares one fence, which waits for the stores to reach memory.
size_t ProcessMemory::perform_streamed(std::span<const Copy> copies, size_t& attempted) {
  attempted = std::ranges::find_if_not(copies, may_stream) - copies.begin();
  size_t succeeded = 0;
  for (const Copy& copy : copies.first(attempted)) {
    if (!copy.view->is_broken()) stream_whole_words(mapped_ends(copy), copy.length);
    if (copy.view->is_broken()) break;
    traffic_.mapped += copy.length;
    ++succeeded;
  }
  finish_streaming();
  return succeeded;
}

// Whether the copy is a store by system call that must not pass earlier stores, on a processor that
// would let it. MemorySpace::perform says which stores may pass.
bool ProcessMemory::needs_fences(const Copy& copy) const {
  const bool may_pass =
      copy.kind == Copy::Kind::kStore && copy.length > InboundMessage::kMaxTailBytes;
  return store_order_ == StoreOrder::kWeak && copy.view == nullptr && is_store(copy) && !may_pass;
}

// Makes the store with a system call after a fence, or with one for each word if the words must
// ascend. The kernel copies with plain stores, and promises no barrier between the elements of one
// call. A fence here orders the kernel's stores too, since the kernel makes them in this thread.
bool ProcessMemory::perform_fenced(const Copy& copy) {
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

size_t ProcessMemory::perform_run(std::span<const Copy> copies, size_t& attempted) {
  const bool store = is_store(copies.front());
  local_.resize(1);
  remote_.resize(1);
  for (attempted = 0; attempted < copies.size() && local_.size() < kMaxElements; ++attempted) {
    const Copy& copy = copies[attempted];
    if (goes_alone(copy) || reduces(copy) || is_store(copy) != store) break;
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

std::unique_lock<std::mutex> ProcessMemory::lock_atomics() const {
  return atomics_ != nullptr ? std::unique_lock(*atomics_) : std::unique_lock<std::mutex>();
}

// A run is fetched with one call and put back with another. Its addresses only rise, so that no two
// of its reductions start from the same old value.
size_t ProcessMemory::perform_reductions(std::span<const Copy> copies, size_t& attempted) {
  const auto lock = lock_atomics();
  if (copies.front().view != nullptr) {
    attempted = 1;
    return perform_mapped(copies) ? 1 : 0;
  }

  totals_.resize(kMaxReducedBytes);
  moves_.clear();
  uint64_t end = 0;
  size_t used = 0;
  for (const Copy& copy : copies) {
    const bool fits = used + copy.length <= totals_.size();
    if (!reduces(copy) || copy.view != nullptr || copy.address < end || !fits) break;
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

// Atomic with respect to this device only.
bool ProcessMemory::perform_atomic(const Copy& copy) {
  const auto lock = lock_atomics();
  uint64_t value = 0;
  Copy word{.view = copy.view,
            .address = copy.address,
            .buffer = bytes_of(value).data(),
            .length = sizeof value};
  word.kind = Copy::Kind::kLoad;
  if (perform({&word, 1}) == 0) return false;
  const uint64_t found = std::exchange(value, copy.apply_atomic(value));
  word.kind = Copy::Kind::kStore;
  return value == found || perform({&word, 1}) == 1;
}

void ProcessMemory::add(const Copy& copy) {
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

std::optional<size_t> ProcessMemory::transfer_by_pid(bool store) {
  const auto call = store ? process_vm_writev : process_vm_readv;
  const ssize_t moved = call(pid_, local_.data(), local_.size(), remote_.data(), remote_.size(), 0);
  if (moved > 0) return moved - local_.front().iov_len;
  if (moved == 0 || errno == ENOMEM || (errno == EFAULT && anchor_ == 0)) return 0;
  route_ = Route::kMemoryFile;
  return std::nullopt;
}

size_t ProcessMemory::transfer_by_file(bool store) {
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
