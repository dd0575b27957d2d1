#include "drivers/control/client_workers.h"

#include "drivers/os/format.h"

namespace braid::device {
namespace {

using Route = SyscallMover::Route;

Route route_to(const Identity& identity) {
  const bool ours = identity.pid != 0 && (identity.trusted || identity.uid == geteuid());
  return ours && identity.anchor != 0 ? Route::kCrossMemoryAttach : Route::kMemoryFile;
}

// Each worker has an eventfd, the memory file, and room for the lists of one call's copies.
Amounts cost_of_opening(uint64_t workers) {
  constexpr uint64_t kBytesPerWorker = 64 << 10;
  return {.descriptors = 2 * workers, .mappings = 1, .memory_bytes = kBytesPerWorker * workers};
}

}  // namespace

ClientWorkers::ClientWorkers(Device& device, const Identity& identity, const AsyncEvents& events,
                             uint64_t readable_address, Fd memory_file)
    : charge_(identity.account, cost_of_opening(device.settings().workers)),
      header_("braid-doorbells", channel::ClientHeader::bytes_for(device.settings().workers)) {
  const std::string label =
      format("{} (pid {}) on {}", identity.program, identity.pid, device.settings().name);
  const Fd file = SyscallMover::is_memory_file(memory_file.get()) ? std::move(memory_file) : Fd();
  for (Worker& worker : device.workers()) {
    std::unique_ptr<ClientMovers> movers(new ClientMovers{
        MappedMover(device.atomics_mutex()),
        SyscallMover(route_to(identity), identity.pid, file ? duplicate(file.get()) : Fd(),
                     device.atomics_mutex(), identity.anchor)});
    require(movers->syscalls.can_read(readable_address),
            "the daemon cannot reach this program's memory, by ptrace rights or by /proc/self/mem; "
            "mount /proc, and leave the program dumpable (PR_SET_DUMPABLE)",
            EACCES);
    views_.emplace_back(worker, header_.mapping.as<channel::ClientHeader>(), std::move(movers),
                        label, events, identity.account);
  }
}

// A client's own QPs are the ones most likely to be busy at the same time.
ClientView& ClientWorkers::least_loaded() {
  return *std::ranges::min_element(views_, {}, [](const ClientView& each) {
    return std::pair(each.load(), each.worker().load.qps + each.worker().load.srqs);
  });
}

ClientWorkers::Traffic ClientWorkers::memory_traffic() const {
  Traffic total;
  for (const ClientView& each : views_) {
    each.worker().call([&] {
      const SyscallMover::Traffic& part = each.movers().syscalls.traffic();
      total.mapped += each.movers().mapped.bytes_moved();
      total.cross_memory_attach += part.cross_memory_attach;
      total.memory_file += part.memory_file;
      total.by_file |= each.movers().syscalls.route() == Route::kMemoryFile;
    });
  }
  return total;
}

}  // namespace braid::device
