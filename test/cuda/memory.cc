#include "test/cuda/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>

namespace braid::cuda {
namespace {

constexpr size_t kGranularity = 2 << 20;

struct Reservation {
  size_t bytes;
  uint8_t* contents;
};

struct Pin {
  size_t bytes;
  Gpu* only_for;  // Null if it is portable.
};

struct Ranges {
  std::map<Address, Reservation> reservations;
  std::map<Address, Allocation> allocations;
  std::map<Address, Pin> pins;
};

Ranges& ranges = *new Ranges;

/// The entry that holds all of the range, or null.
template <class Map>
typename Map::value_type* holder_of(Map& map, Address address, size_t bytes = 1) {
  auto found = map.upper_bound(address);
  if (found == map.begin()) return nullptr;
  --found;
  return address + bytes <= found->first + found->second.bytes ? &*found : nullptr;
}

}  // namespace

const Allocation* allocation_of(Address address, size_t bytes) {
  const auto* found = holder_of(ranges.allocations, address, bytes);
  return found != nullptr ? &found->second : nullptr;
}

bool is_pinned(const uint8_t* host, size_t bytes, const Gpu* gpu) {
  const auto* pin = holder_of(ranges.pins, reinterpret_cast<Address>(host), bytes);
  return pin != nullptr && (pin->second.only_for == nullptr || pin->second.only_for == gpu);
}

size_t pinned_areas() { return ranges.pins.size(); }

// The bytes are kept behind the addresses that stand for them.
Result cuMemAddressReserve(Address* address, size_t bytes, size_t /*alignment*/, Address /*wanted*/,
                           uint64_t /*flags*/) {
  const Lock lock(driver_mutex());
  if (bytes == 0 || bytes % 4096 != 0) return kErrorInvalidValue;
  void* const area = mmap(nullptr, 2 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) return kErrorOutOfMemory;
  uint8_t* const contents = static_cast<uint8_t*>(area) + bytes;
  mprotect(contents, bytes, PROT_READ | PROT_WRITE);
  *address = reinterpret_cast<Address>(area);
  ranges.reservations[*address] = {bytes, contents};
  return kSuccess;
}

Result cuMemAddressFree(Address address, size_t bytes) {
  const Lock lock(driver_mutex());
  if (ranges.reservations.erase(address) == 0) return kErrorInvalidValue;
  munmap(reinterpret_cast<void*>(address), 2 * bytes);
  return kSuccess;
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  if (const Result error = cuMemAddressReserve(address, (bytes + 4095) & ~4095UL, 0, 0, 0)) {
    return error;
  }
  ranges.allocations[*address] = {bytes, current(), true, kMemAccessFlagsProtReadwrite};
  return kSuccess;
}

Result cuMemFree_v2(Address address) {
  const Lock lock(driver_mutex());
  if (ranges.allocations.erase(address) == 0) return kErrorInvalidValue;
  return cuMemAddressFree(address, ranges.reservations.at(address).bytes);
}

Result cuMemCreate(Physical* memory, size_t bytes, const AllocationProp* properties,
                   uint64_t /*flags*/) {
  *memory = properties->location.id;
  return bytes % kGranularity == 0 ? kSuccess : kErrorInvalidValue;
}

Result cuMemRelease(Physical /*memory*/) { return kSuccess; }

// A new mapping allows no access.
Result cuMemMap(Address address, size_t bytes, size_t offset, Physical memory, uint64_t /*flags*/) {
  const Lock lock(driver_mutex());
  if (offset != 0 || bytes % kGranularity != 0 || holder_of(ranges.allocations, address) ||
      !holder_of(ranges.reservations, address, bytes)) {
    return kErrorInvalidValue;
  }
  ranges.allocations[address] = {bytes, &gpus().at(memory), false, 0};
  return kSuccess;
}

Result cuMemUnmap(Address address, size_t bytes) {
  const Lock lock(driver_mutex());
  auto& all = ranges.allocations;
  all.erase(all.lower_bound(address), all.lower_bound(address + bytes));
  return kSuccess;
}

Result cuMemSetAccess(Address address, size_t bytes, const AccessDesc* access, size_t count) {
  const Lock lock(driver_mutex());
  for (const Address end = address + bytes; address < end;) {
    const auto found = ranges.allocations.find(address);
    if (found == ranges.allocations.end() || count != 1) return kErrorInvalidValue;
    if (found->second.gpu == &gpus().at(access->location.id)) {
      found->second.access = access->flags;
    }
    address += found->second.bytes;
  }
  return kSuccess;
}

Result cuPointerGetAttribute(void* value, int attribute, Address address) {
  const Lock lock(driver_mutex());
  const auto* found = holder_of(ranges.allocations, address);
  if (found == nullptr) return kErrorInvalidValue;
  const Allocation& allocation = found->second;
  auto& number = *static_cast<unsigned*>(value);
  switch (attribute) {
    case kPointerAttributeContext:
      *static_cast<Context*>(value) = allocation.has_context ? allocation.gpu : nullptr;
      return kSuccess;
    case kPointerAttributeMemoryType:
      number = kMemorytypeDevice;
      return kSuccess;
    case kPointerAttributeIsManaged:
      number = 0;
      return kSuccess;
    case kPointerAttributeDeviceOrdinal:
      number = allocation.gpu - gpus().data();
      return kSuccess;
    case kPointerAttributeAccessFlags:  // Those of the current context's GPU.
      number = allocation.gpu == current() ? allocation.access : kPointerAttributeAccessFlagNone;
      return kSuccess;
    default:
      return kErrorInvalidValue;
  }
}

// For an address that is not CUDA's it succeeds, with null values.
Result cuPointerGetAttributes(unsigned count, int* attributes, void** values, Address address) {
  for (unsigned at = 0; at < count; ++at) {
    if (attributes[at] == kPointerAttributeAccessFlags) return kErrorInvalidValue;
    std::memset(values[at], 0,
                attributes[at] == kPointerAttributeContext ? sizeof(Context) : sizeof(int));
    cuPointerGetAttribute(values[at], attributes[at], address);
  }
  return kSuccess;
}

// Inside a reservation it gives one mapping, which NCCL's ncclCuMemGetAddressRange relies on too.
Result cuMemGetAddressRange_v2(Address* start, size_t* bytes, Address address) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  const auto* found = holder_of(ranges.allocations, address);
  if (found == nullptr) return kErrorNotFound;
  *start = found->first;
  *bytes = found->second.bytes;
  return kSuccess;
}

Result cuMemHostRegister_v2(void* memory, size_t bytes, unsigned flags) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  const auto address = reinterpret_cast<Address>(memory);
  if (holder_of(ranges.pins, address)) return kErrorHostMemoryAlreadyRegistered;
  ranges.pins[address] = {bytes, (flags & kMemhostregisterPortable) != 0 ? nullptr : current()};
  return kSuccess;
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return *memory != MAP_FAILED ? cuMemHostRegister_v2(*memory, bytes, flags) : kErrorOutOfMemory;
}

Result cuMemHostUnregister(void* memory) {
  const Lock lock(driver_mutex());
  if (enter() == kErrorInvalidContext) return kErrorInvalidContext;
  const bool was_pinned = ranges.pins.erase(reinterpret_cast<Address>(memory)) == 1;
  return was_pinned ? kSuccess : kErrorHostMemoryNotRegistered;
}

Result cuMemcpyHtoD_v2(Address target, const void* source, size_t bytes) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  if (!holder_of(ranges.allocations, target, bytes)) return kErrorInvalidValue;
  std::memcpy(stand_in::contents(target), source, bytes);
  return kSuccess;
}

Result cuMemcpyDtoH_v2(void* target, Address source, size_t bytes) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  if (!holder_of(ranges.allocations, source, bytes)) return kErrorInvalidValue;
  std::memcpy(target, stand_in::contents(source), bytes);
  return kSuccess;
}

}  // namespace braid::cuda

namespace braid::stand_in {

using namespace cuda;

uint8_t* contents(Address address) {
  const Lock lock(driver_mutex());
  const auto* found = holder_of(ranges.reservations, address);
  require(found != nullptr, "an address is not a GPU's");
  return found->second.contents + (address - found->first);
}

}  // namespace braid::stand_in
