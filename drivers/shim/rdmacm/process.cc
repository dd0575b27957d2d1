#include <span>

#include "drivers/shim/rdmacm/id.h"

namespace braid::shim::cm {
namespace {

pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
Process* current = nullptr;

[[gnu::constructor]] void guard_forks() { lock_across_forks<starting>(); }

void open_devices(Process& process) {
  ibv_device** list = ibv_get_device_list(nullptr);
  for (size_t i = 0; list != nullptr && i < Process::kMaxDevices && list[i] != nullptr; ++i) {
    Device device{ibv_open_device(list[i])};
    if (device.context == nullptr) continue;
    ibv_query_gid(device.context, 1, 0, &device.gid);
    process.devices[process.device_count++] = device;
  }
  ibv_free_device_list(list);
}

}  // namespace

// The child of a fork starts afresh, and so does a program that has outlived its daemon.
Process* Process::get() {
  const NoCancellation uninterrupted;
  const Lock lock(starting);
  if (current != nullptr && !current->daemon.is_inherited() && !current->daemon.has_hung_up()) {
    return current;
  }
  Owned<Process> process = make<Process>();
  if (process == nullptr) return null_with(ENOMEM);
  if (process->daemon.connect(channel::socket_path()) != 0) return null_with(ENODEV);
  open_devices(*process);
  if (process->device_count == 0) {
    return null_with(refuse(
        ENODEV,
        "rdma_cm could open none of braidd's devices; see the lines above, or `braid doctor`"));
  }
  process->earlier = current;
  return current = process.release();
}

Id* Process::find(uint32_t handle) const {
  Id* id = ids[handle % kBuckets];
  while (id != nullptr && id->handle != handle) id = id->next;
  return id;
}

void Process::add(Id& id) { id.next = std::exchange(ids[id.handle % kBuckets], &id); }

void Process::remove(const Id& id) {
  Id** link = &ids[id.handle % kBuckets];
  while (*link != nullptr && *link != &id) link = &(*link)->next;
  if (*link != nullptr) *link = id.next;
}

Device* Process::device_with(const IpAddress& address) {
  for (Device& device : std::span(devices).first(device_count)) {
    if (std::memcmp(device.gid.raw, address.bytes.data(), sizeof device.gid) != 0) continue;
    if (device.default_pd == nullptr) device.default_pd = ibv_alloc_pd(device.context);
    return device.default_pd != nullptr ? &device : nullptr;
  }
  return nullptr;
}

}  // namespace braid::shim::cm

using namespace braid::shim;
using namespace braid::shim::cm;

ibv_context** rdma_get_devices(int* num_devices) {
  const Process* process = Process::get();
  const size_t count = process != nullptr ? process->device_count : 0;
  if (num_devices != nullptr) *num_devices = static_cast<int>(count);
  if (process == nullptr) return nullptr;
  auto** list = static_cast<ibv_context**>(std::calloc(count + 1, sizeof(void*)));
  for (size_t i = 0; list != nullptr && i < count; ++i) list[i] = process->devices[i].context;
  return list;
}

void rdma_free_devices(ibv_context** list) { std::free(static_cast<void*>(list)); }
