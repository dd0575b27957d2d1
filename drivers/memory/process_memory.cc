#include "drivers/memory/process_memory.h"

#include <algorithm>
#include <climits>

#include "transport/base/bytes.h"
#include "transport/message/messages.h"

namespace braid {
namespace {

constexpr uint64_t kWordBytes = 8;

// Leaves room for one more copy, even one that is stored a word at a time.
constexpr size_t kMaxElements = IOV_MAX - (InboundMessage::kMaxTailBytes / kWordBytes + 1);

bool is_store(const Copy& copy) { return copy.kind != Copy::Kind::kLoad; }

}  // namespace

ProcessMemory::ProcessMemory(Route route, pid_t pid, Fd memory_file)
    : route_(route), pid_(pid), memory_file_(std::move(memory_file)) {}

bool ProcessMemory::can_read(uint64_t address) {
  uint8_t byte = 0;
  const Copy copy{.address = address, .buffer = &byte, .length = 1, .kind = Copy::Kind::kLoad};
  return perform({&copy, 1}) == 1;
}

size_t ProcessMemory::perform(std::span<const Copy> copies) {
  size_t done = 0;
  while (done < copies.size()) {
    size_t attempted = 1;
    const size_t succeeded = copies[done].is_atomic()
                                 ? static_cast<size_t>(perform_atomic(copies[done]))
                                 : perform_run(copies.subspan(done), attempted);
    done += succeeded;
    if (succeeded < attempted) break;
  }
  return done;
}

size_t ProcessMemory::perform_run(std::span<const Copy> copies, size_t& attempted) {
  const bool store = is_store(copies.front());
  local_.clear();
  remote_.clear();
  for (attempted = 0; attempted < copies.size() && local_.size() < kMaxElements; ++attempted) {
    const Copy& copy = copies[attempted];
    if (copy.is_atomic() || is_store(copy) != store) break;
    add(copy);
  }

  size_t bytes = transfer(store);
  size_t succeeded = 0;
  for (; succeeded < attempted && bytes >= copies[succeeded].length; ++succeeded) {
    bytes -= copies[succeeded].length;
  }
  return succeeded;
}

// Atomic with respect to this device only, whose one worker makes all of its copies.
bool ProcessMemory::perform_atomic(const Copy& copy) {
  uint64_t value = 0;
  Copy word{.address = copy.address, .buffer = bytes_of(value).data(), .length = sizeof value};
  word.kind = Copy::Kind::kLoad;
  if (perform({&word, 1}) == 0) return false;
  const uint64_t found = std::exchange(value, copy.apply_atomic(value));
  word.kind = Copy::Kind::kStore;
  return value == found || perform({&word, 1}) == 1;
}

void ProcessMemory::add(const Copy& copy) {
  auto* target = reinterpret_cast<uint8_t*>(copy.address);
  if (!remote_.empty() &&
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
    const uint64_t size = std::min(copy.length - at, kWordBytes - (copy.address + at) % kWordBytes);
    local_.push_back({copy.buffer + at, size});
    at += size;
  }
}

size_t ProcessMemory::transfer(bool store) {
  if (route_ == Route::kCrossMemoryAttach) {
    const auto call = store ? process_vm_writev : process_vm_readv;
    const ssize_t moved =
        call(pid_, local_.data(), local_.size(), remote_.data(), remote_.size(), 0);
    if (moved >= 0 || errno == EFAULT || errno == ENOMEM) return std::max<ssize_t>(moved, 0);
    route_ = Route::kMemoryFile;
  }

  size_t total = 0;
  const iovec* local = local_.data();
  for (const iovec& remote : remote_) {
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
