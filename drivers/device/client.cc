#include "drivers/device/client.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "drivers/os/format.h"

namespace braid::device {
namespace {

using channel::Type;
using Route = ProcessMemory::Route;

// The fast route goes by pid, so it is only for a process that could be reached by that process's
// own user, unless the operator trusts them all.
Route route_to(const Identity& identity) {
  const bool ours = identity.pid != 0 && (identity.trusted || identity.uid == geteuid());
  return ours ? Route::kCrossMemoryAttach : Route::kMemoryFile;
}

// Any other file could block the worker for ever.
Fd only_from_proc(Fd file) {
  struct statfs filesystem{};
  const bool from_proc =
      fstatfs(file.get(), &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
  return from_proc ? std::move(file) : Fd();
}

template <class T>
void destroy_unused(HandleTable<T>& table, uint32_t handle) {
  table.at(handle).require_unused();
  table.take(handle);
}

}  // namespace

Client::Client(Device& device, Identity identity, uint64_t readable_address, Fd memory_file)
    : device_(device),
      identity_(std::move(identity)),
      header_("braid-doorbells", channel::ClientHeader::bytes_for(device.settings().workers)) {
  const std::string label =
      format("{} (pid {}) on {}", identity_.program, identity_.pid, device.settings().name);
  const Fd file = only_from_proc(std::move(memory_file));
  for (Worker& worker : device.workers()) {
    auto memory = std::make_unique<ProcessMemory>(route_to(identity_), identity_.pid,
                                                  file ? duplicate(file.get()) : Fd(),
                                                  device.atomics_mutex());
    require(memory->can_read(readable_address),
            "the daemon cannot reach this program's memory, by ptrace rights or by /proc/self/mem",
            EACCES);
    attachments_.emplace_back(worker, header_.mapping.as<channel::ClientHeader>(),
                              std::move(memory), label, events_);
  }
}

// A worker's QPs go in the same call as its regions, or a peer would be told of a wrong key.
Client::~Client() {
  std::vector<RingMemory> rings;
  on_each_worker([&](Attachment& attachment) {
    Worker& worker = attachment.worker();
    const auto end_if_here = [&](auto& queue) {
      if (queue.worker() == worker.index()) rings.push_back(dismantle(queue));
    };
    queues_.for_each(end_if_here);
    srqs_.for_each(end_if_here);
    for (const auto& [key, region] : regions_) worker.engine().regions().remove(key);
  });
}

Answer Client::welcome(uint32_t device_index) {
  const DeviceSettings& settings = device_.settings();
  return Answer(channel::OpenDevice::Reply{device_index, settings.shares_cores(), settings.workers},
                std::move(header_.fd), std::move(event_pipe_.reader));
}

ProcessMemory::Route Client::memory_route() const {
  const auto by_file = [](const auto& each) { return each.memory().route() == Route::kMemoryFile; };
  return std::ranges::any_of(attachments_, by_file) ? Route::kMemoryFile
                                                    : Route::kCrossMemoryAttach;
}

void Client::on_each_worker(absl::FunctionRef<void(Attachment&)> task) {
  for (Attachment& each : attachments_) each.worker().call([&] { task(each); });
}

Answer Client::serve(const channel::Message& request) {
  const uint32_t handle = request.body_as<channel::Handle>().handle;
  switch (static_cast<Type>(request.code)) {
    case Type::kCreateDomain:
      return Answer(channel::Handle{domains_.emplace(device_.next_domain_id()).handle});
    case Type::kDestroyDomain:
      destroy_unused(domains_, handle);
      return {};
    case Type::kRegister:
      return add_region(request.body_as<channel::Register>(), request.fds[0]);
    case Type::kDeregister:
      remove_region(handle);
      return {};
    case Type::kCreateChannel:
      return create_channel();
    case Type::kDestroyChannel:
      destroy_unused(channels_, handle);
      return {};
    case Type::kCreateCq:
      return create_cq(request.body_as<channel::CreateCq>());
    case Type::kSwapCqRings:
      swap_cq_rings(request.body_as<channel::SwapCqRings>());
      return {};
    case Type::kDestroyCq:
      destroy_unused(cqs_, handle);
      return {};
    case Type::kCreateAddress:
      return create_address(request.body_as<channel::CreateAddress>());
    case Type::kDestroyAddress:
      destroy_address(handle);
      return {};
    case Type::kCreateSrq:
      return create_srq(request.body_as<channel::CreateSrq>());
    case Type::kArmSrq:
    case Type::kQuerySrq:
      return serve_srq(request);
    case Type::kDestroySrq:
      destroy_srq(handle);
      return {};
    case Type::kCreateQp:
      return create_qp(request.body_as<channel::CreateQp>());
    case Type::kModifyQp:
    case Type::kQueryQp:
    case Type::kSetQpOptions:
    case Type::kSetQpFaults:
    case Type::kQueryQpFaults:
    case Type::kStopCarrying:
    case Type::kQueryQpTelemetry:
    case Type::kQueryFlow:
      return serve_qp(request);
    case Type::kDestroyQp:
      destroy_qp(handle);
      return {};
    case Type::kQueryPlane: {
      const std::vector<braid_plane_info> planes = device_.describe_planes();
      const uint32_t index = request.body_as<channel::QueryPlane>().index;
      require(index < planes.size(), "there is no such plane", ENOENT);
      return Answer(planes[index]);
    }
    default:
      throw Refusal(EOPNOTSUPP, "the daemon does not know this request");
  }
}

Answer Client::create_channel() {
  EventPipe pipe;
  const uint32_t handle = channels_.emplace(std::move(pipe.writer)).handle;
  return Answer(channel::Handle{handle}, std::move(pipe.reader));
}

}  // namespace braid::device
