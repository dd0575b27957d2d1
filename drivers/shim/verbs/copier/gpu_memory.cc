#include "drivers/shim/verbs/copier/gpu_memory.h"

#include "drivers/channel/socket.h"
#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"

namespace braid::shim {

const GpuDriver* GpuMemory::driver_for(uint64_t address) {
  if (!channel::allows_gpu_memory()) return nullptr;
  const NoCancellation uninterrupted;
  const GpuDriver* const driver = cuda_driver();
  return driver != nullptr && driver->find(address) ? driver : nullptr;
}

int GpuMemory::add(const GpuDriver& driver, uint64_t address, uint64_t length, bool writable,
                   Range& added) {
  const NoCancellation uninterrupted;
  const Lock lock(mutex_);
  driver_ = &driver;
  Range held{address, address, ++registrations_};
  int error = 0;
  do {
    const std::optional<GpuAllocation> next = driver.find(held.end);
    error = next ? add_allocation(*next, writable)
                 : refuse(EFAULT,
                          "cannot register a range of GPU memory: part of it is not allocated or "
                          "not mapped; check the address and the length");
    if (error == 0) held.end = next->end;
  } while (error == 0 && held.end - address < length);

  if (error == 0) added = held;
  if (error != 0 && held.end != address) allocations_.release(address, held.end, held.registration);
  close_unused_contexts();
  return error;
}

int GpuMemory::add_allocation(const GpuAllocation& allocation, bool writable) {
  if (!(writable ? allocation.writable : allocation.readable)) {
    return refuse(EFAULT,
                  "cannot register a range of GPU memory: its own GPU may not %s part of it; allow "
                  "that with cuMemSetAccess",
                  writable ? "write" : "read");
  }
  if (const int error = open_context(allocation.context)) return error;
  return allocations_.hold(allocation, registrations_) ? 0 : ENOMEM;
}

int GpuMemory::open_context(GpuContext context) {
  auto slot = std::ranges::find(contexts_, context);
  if (slot != contexts_.end()) return 0;
  slot = std::ranges::find(contexts_, nullptr);
  if (slot == contexts_.end()) {
    return refuse(ENOMEM, "an open device can register the memory of at most %zu GPU contexts",
                  contexts_.size());
  }
  *slot = context;
  for (GpuCopies* copier = copiers_.front(); copier != nullptr; copier = copier->link.next()) {
    if (const int error = copier->open(*driver_, slot - contexts_.begin(), context)) return error;
  }
  return 0;
}

void GpuMemory::close_unused_contexts() {
  if (getpid() != process_) return;
  for (size_t slot = 0; slot < contexts_.size(); ++slot) {
    if (contexts_[slot] == nullptr || allocations_.has(contexts_[slot])) continue;
    contexts_[slot] = nullptr;
    for (GpuCopies* copier = copiers_.front(); copier != nullptr; copier = copier->link.next()) {
      copier->close(slot);
    }
  }
}

void GpuMemory::remove(const Range& range) {
  if (range.registration == 0 || getpid() != process_) return;
  const NoCancellation uninterrupted;
  const Lock lock(mutex_);
  allocations_.release(range.start, range.end, range.registration);
  close_unused_contexts();
}

void GpuMemory::note_host_memory(uint64_t address, uint64_t length) {
  if (length == 0 || !allocations_.first_in(address, address + length)) return;
  const NoCancellation uninterrupted;
  const Lock lock(mutex_);
  allocations_.forget(address, address + length);
  close_unused_contexts();
}

int GpuMemory::attach(GpuCopies& copier) {
  const NoCancellation uninterrupted;
  const Lock lock(mutex_);
  copiers_.enlist(copier.link);
  for (size_t slot = 0; slot < contexts_.size(); ++slot) {
    if (contexts_[slot] == nullptr) continue;
    if (const int error = copier.open(*driver_, slot, contexts_[slot])) return error;
  }
  return 0;
}

void GpuMemory::close() {
  if (getpid() == process_) note_host_memory(0, UINT64_MAX);
}

}  // namespace braid::shim
