#include "drivers/control/client.h"

#include "drivers/os/format.h"

namespace braid::device {
namespace {

using channel::Type;
using Route = ProcessMemory::Route;

// A worker serves other clients between two such batches.
constexpr size_t kEndedAtOnce = 256;

Route route_to(const Identity& identity) {
  const bool ours = identity.pid != 0 && (identity.trusted || identity.uid == geteuid());
  return ours && identity.anchor != 0 ? Route::kCrossMemoryAttach : Route::kMemoryFile;
}

// Each worker has an eventfd, the memory file, and room for the lists of one call's copies.
Amounts cost_of_opening(uint64_t workers) {
  constexpr uint64_t kBytesPerWorker = 64 << 10;
  return {.descriptors = 2 * workers, .mappings = 1, .memory_bytes = kBytesPerWorker * workers};
}

template <class T>
void destroy_unused(HandleTable<T>& table, uint32_t handle, const char* why_not) {
  table.at(handle).require_unused(why_not);
  table.take(handle);
}

}  // namespace

Client::Client(Device& device, Identity identity, uint64_t readable_address, Fd memory_file)
    : device_(device),
      identity_(std::move(identity)),
      charge_(identity_.account, cost_of_opening(device.settings().workers)),
      header_("braid-doorbells", channel::ClientHeader::bytes_for(device.settings().workers)) {
  const std::string label =
      format("{} (pid {}) on {}", identity_.program, identity_.pid, device.settings().name);
  const Fd file = ProcessMemory::is_memory_file(memory_file.get()) ? std::move(memory_file) : Fd();
  for (Worker& worker : device.workers()) {
    auto memory = std::make_unique<ProcessMemory>(route_to(identity_), identity_.pid,
                                                  file ? duplicate(file.get()) : Fd(),
                                                  device.atomics_mutex(), identity_.anchor);
    require(memory->can_read(readable_address),
            "the daemon cannot reach this program's memory, by ptrace rights or by /proc/self/mem; "
            "mount /proc, and leave the program dumpable (PR_SET_DUMPABLE)",
            EACCES);
    views_.emplace_back(worker, header_.mapping.as<channel::ClientHeader>(), std::move(memory),
                        label, events_, identity_.account);
  }
}

// The QPs go before the regions, or a peer would be told of a wrong key.
Client::~Client() {
  for (ClientView& each : views_) end_queues(each);
  end_mrs();
}

void Client::end_queues(ClientView& view) {
  const auto end_all = [&]<class Queue>(const HandleTable<Queue>& table) {
    std::vector<Queue*> here;
    table.for_each([&](Queue& queue) {
      if (queue.worker() == view.worker().index()) here.push_back(&queue);
    });
    while (!here.empty()) {
      std::vector<RingMemory> rings;
      view.worker().call([&] {
        for (; !here.empty() && rings.size() < kEndedAtOnce; here.pop_back()) {
          rings.push_back(dismantle(*here.back()));
        }
      });
    }
  };
  end_all(queues_);
  end_all(srqs_);
}

void Client::end_mrs() {
  for (Worker& worker : device_.workers()) {
    for (auto next = mrs_.begin(); next != mrs_.end();) {
      worker.call([&] {
        for (size_t count = 0; next != mrs_.end() && count < kEndedAtOnce; ++count, ++next) {
          next->second.leave(worker.engine().mrs(), next->first);
        }
      });
    }
  }
}

Answer Client::welcome(uint32_t device_index) {
  const DeviceSettings& settings = device_.settings();
  return Answer(channel::OpenDevice::Reply{device_index, settings.shares_cores(), settings.workers},
                std::move(header_.fd), events_.take_reader());
}

ProcessMemory::Route Client::memory_route() const {
  const auto by_file = [](const auto& each) { return each.memory().route() == Route::kMemoryFile; };
  return std::ranges::any_of(views_, by_file) ? Route::kMemoryFile : Route::kCrossMemoryAttach;
}

ProcessMemory::Traffic Client::memory_traffic() const {
  ProcessMemory::Traffic total;
  for (const ClientView& each : views_) {
    each.worker().call([&] {
      const ProcessMemory::Traffic& part = each.memory().traffic();
      total.mapped += part.mapped;
      total.cross_memory_attach += part.cross_memory_attach;
      total.memory_file += part.memory_file;
    });
  }
  return total;
}

void Client::on_each_worker(absl::FunctionRef<void(ClientView&)> task) {
  for (ClientView& each : views_) each.worker().call([&] { task(each); });
}

void Client::raise_cq_event(uint32_t handle) {
  if (CompletionQueue* cq = cqs_.find(handle)) cq->raise_event();
}

Answer Client::serve(const channel::Message& request) {
  const uint32_t handle = request.body_as<channel::Handle>().handle;
  switch (static_cast<Type>(request.code)) {
    case Type::kCreatePd:
      return Answer(channel::Handle{pds_.emplace(device_.next_pd_id()).handle});
    case Type::kDestroyPd:
      destroy_unused(pds_, handle,
                     "the protection domain is still in use; first destroy its QPs, SRQs, regions "
                     "and address handles");
      return {};
    case Type::kRegister:
      return add_mr(request.body_as<channel::Register>(), request.fds[0]);
    case Type::kAddReduceKey:
      return add_reduce_key(request.body_as<channel::AddReduceKey>());
    case Type::kDeregister:
      return remove_mr(handle);
    case Type::kCreateChannel:
      return create_channel();
    case Type::kDestroyChannel:
      destroy_unused(channels_, handle,
                     "the completion channel is still in use; first destroy its CQs");
      return {};
    case Type::kCreateCq:
      return create_cq(request.body_as<channel::CreateCq>());
    case Type::kSwapCqRings:
      swap_cq_rings(request.body_as<channel::SwapCqRings>());
      return {};
    case Type::kDestroyCq:
      destroy_unused(cqs_, handle, "the CQ is still in use; first destroy its QPs");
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
      throw Refusal(EOPNOTSUPP, "braidd does not know this request; upgrade it");
  }
}

Answer Client::create_channel() {
  CompletionChannel& made = channels_.emplace(device_.event_flusher(), identity_.account);
  return Answer(channel::Handle{made.handle}, made.cqs.take_reader());
}

}  // namespace braid::device
