#include "drivers/shim/verbs/copier/gpu_copies.h"

#include <sys/mman.h>

#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/verbs/copier/copy_group.h"

namespace braid::shim {
namespace {

using channel::StagedCopy;

bool is_load_or_store(const StagedCopy& copy) {
  return !copy.is_atomic() && copy.kind != StagedCopy::Kind::kReduce;
}

// An atomic's length is that of its operands in the ring.
uint64_t end_of(const StagedCopy& copy) {
  return copy.address + (copy.is_atomic() ? sizeof(uint64_t) : copy.length);
}

int refuse_set_up(const GpuDriver& driver, int error) {
  return refuse(EIO,
                "the GPU's driver cannot pin a staging ring or make a stream: %s; look for a "
                "kernel that failed, or free some memory",
                driver.describe(error));
}

}  // namespace

size_t GpuCopies::count_for_host(std::span<const StagedCopy> copies) const {
  if (allocations_.empty()) return copies.size();
  const auto touches_gpu = [&](const StagedCopy& copy) {
    return allocations_.first_in(copy.address, end_of(copy)).has_value();
  };
  return std::ranges::find_if(copies, touches_gpu) - copies.begin();
}

// Null unless all of the copy is in the memory of one context.
GpuContext GpuCopies::context_of(const StagedCopy& copy) const {
  GpuContext context = nullptr;
  for (uint64_t address = copy.address; address < end_of(copy);) {
    const std::optional<GpuAllocation> found = allocations_.first_in(address, address + 1);
    if (!found || (context != nullptr && found->context != context)) return nullptr;
    context = found->context;
    address = found->end;
  }
  return context;
}

Copied GpuCopies::make(std::span<const StagedCopy> copies, HostCopies& host) {
  if (!is_load_or_store(copies.front())) {
    explain_once(
        "a peer's atomic or reduction on GPU memory is refused, and its QP fails; keep the words "
        "that those change in host memory");
    return {.failed = true};
  }
  const GpuContext context = context_of(copies.front());
  if (context == nullptr) return make_in_parts(copies.front(), host);
  size_t count = 1;
  uint32_t bytes = copies.front().length;
  for (; count < std::min(copies.size(), CopyGroup::kMaxCopies); ++count) {
    const StagedCopy& next = copies[count];
    bytes += next.length;
    if (bytes > CopyGroup::kMaxBytes || !is_load_or_store(next) || context_of(next) != context) {
      break;
    }
  }
  return make_group(copies.first(count), context);
}

Copied GpuCopies::make_group(std::span<const StagedCopy> copies, GpuContext context) {
  for (Slot& slot : slots_) {
    const Lock lock(slot.in_use);
    if (slot.stream.context != context) continue;
    return CopyGroup(*driver_, slot.stream, allocations_, ring_.data(), gathered_.data())
        .make(copies);
  }
  return {.failed = true};
}

// The worker merges the copies of adjacent regions, which may be in different kinds of memory.
Copied GpuCopies::make_in_parts(const StagedCopy& copy, HostCopies& host) {
  for (uint32_t done = 0; done < copy.length;) {
    StagedCopy part{copy.address + done, copy.offset + done, copy.length - done, copy.kind};
    const std::optional<GpuAllocation> next = allocations_.first_in(part.address, end_of(part));
    const bool on_gpu = next && next->start <= part.address;
    if (next) part.length = std::min(end_of(part), on_gpu ? next->end : next->start) - part.address;
    const Copied copied = on_gpu ? make_group({&part, 1}, next->context) : host.make({&part, 1});
    if (copied.failed) return {0, true, done + copied.good_bytes};
    done += part.length;
  }
  return {1};
}

int GpuCopies::open(const GpuDriver& driver, size_t slot, GpuContext context) {
  if (slots_[slot].stream.context != nullptr) return 0;
  if (streams_ == 0) {
    driver_ = &driver;
    if (gathered_.empty() && !map_gathered()) return refuse_for_mapping();
    if (const int error = pin(context)) return refuse_set_up(driver, error);
  }
  GpuStream stream{};
  if (const int error = driver.open(context, stream)) {
    if (streams_ == 0) unpin();
    return refuse_set_up(driver, error);
  }
  const Lock lock(slots_[slot].in_use);
  slots_[slot].stream = stream;
  ++streams_;
  return 0;
}

void GpuCopies::close(size_t slot) {
  const GpuStream stream = slots_[slot].stream;
  if (stream.context == nullptr) return;
  {
    const Lock lock(slots_[slot].in_use);
    slots_[slot].stream = {};
  }
  driver_->close(stream);
  --streams_;
  if (stream.context != pinned_in_) return;

  // A pin ends with its context, which the program may now destroy. If the pin cannot move to
  // another context, copies still work, more slowly.
  for (Slot& each : slots_) pthread_mutex_lock(&each.in_use);
  const auto other =
      std::ranges::find_if(slots_, [](const Slot& each) { return each.stream.context != nullptr; });
  unpin();
  if (other != slots_.end()) pin(other->stream.context);
  for (Slot& each : slots_) pthread_mutex_unlock(&each.in_use);
}

// A fork leaves the gathered bytes out, so that copy-on-write never parts them from their pinned
// pages.
bool GpuCopies::map_gathered() {
  void* const pages = mmap(nullptr, CopyGroup::kMaxBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  gathered_ = {static_cast<uint8_t*>(pages), CopyGroup::kMaxBytes};
  madvise(pages, gathered_.size(), MADV_DONTFORK);
  return true;
}

GpuCopies::~GpuCopies() {
  if (!gathered_.empty()) munmap(gathered_.data(), gathered_.size());
}

// Returns the driver's error.
int GpuCopies::pin(GpuContext context) {
  pinned_in_ = context;
  int error = driver_->pin(context, ring_);
  if (error == 0) error = driver_->pin(context, gathered_);
  if (error != 0) unpin();
  return error;
}

void GpuCopies::unpin() {
  driver_->unpin(pinned_in_, ring_);
  driver_->unpin(pinned_in_, gathered_);
  pinned_in_ = nullptr;
}

}  // namespace braid::shim
