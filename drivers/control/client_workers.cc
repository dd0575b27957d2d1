#include "drivers/control/client_workers.h"

#include <fcntl.h>

#include "drivers/os/format.h"

namespace braid::device {
namespace {

// The doorbells have a file. Each worker has an eventfd, and lists of the copies in flight.
Amounts cost_of_opening(uint64_t workers) {
  constexpr uint64_t kBytesPerWorker = 64 << 10;
  return {.descriptors = 1 + workers, .mappings = 1, .memory_bytes = kBytesPerWorker * workers};
}

}  // namespace

ClientWorkers::ClientWorkers(Device& device, const Identity& identity, const AsyncEvents& events)
    : charge_(identity.account, cost_of_opening(device.settings().workers)),
      header_("braid-doorbells", channel::ClientHeader::bytes_for(device.settings().workers)) {
  const std::string label =
      format("{} (pid {}) on {}", identity.program, identity.pid, device.settings().name);
  for (Worker& worker : device.workers()) {
    views_.emplace_back(worker, header_.mapping.as<channel::ClientHeader>(),
                        device.reductions_mutex(), label, events, identity.account);
  }
}

// A client's own QPs are the ones most likely to be busy at the same time.
ClientView& ClientWorkers::least_loaded() {
  return *std::ranges::min_element(views_, {}, [](const ClientView& each) {
    return std::pair(each.load(), each.worker().load.qps + each.worker().load.srqs);
  });
}

void ClientWorkers::abandon_copies() { on_each(&ClientView::abandon_copies); }

// Only F_OFD_GETLK also finds the lock of a client that is in the daemon's own process.
bool ClientWorkers::is_program_gone() const {
  struct flock whole_file{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return header_.mapping.as<channel::ClientHeader>().has_lock != 0 &&
         fcntl(header_.fd.get(), F_OFD_GETLK, &whole_file) == 0 && whole_file.l_type == F_UNLCK;
}

ClientWorkers::Traffic ClientWorkers::memory_traffic() const {
  Traffic total;
  for (const ClientView& each : views_) {
    each.worker().call([&] {
      total.mapped += each.movers().mapped.bytes_moved();
      total.staged += each.movers().staged.bytes_moved();
    });
  }
  return total;
}

}  // namespace braid::device
