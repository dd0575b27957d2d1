#include "drivers/device/client.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/eventfd.h>
#include <sys/vfs.h>

#include <bit>

#include "drivers/device/telemetry.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::device {
namespace {

using channel::Type;
using Route = ProcessMemory::Route;

// The fast route goes by pid, so it is only for a process that could be reached by that process's
// own user.
Route route_to(const Identity& identity) {
  const bool ours = identity.pid != 0 && identity.uid == geteuid();
  return ours ? Route::kCrossMemoryAttach : Route::kMemoryFile;
}

// Any other file could block the worker for ever.
Fd only_from_proc(Fd file) {
  struct statfs filesystem{};
  const bool from_proc =
      fstatfs(file.get(), &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
  return from_proc ? std::move(file) : Fd();
}

ibv_qp_cap grant(ibv_qp_cap asked, bool has_srq) {
  if (has_srq) asked.max_recv_wr = asked.max_recv_sge = 0;
  require(std::max(asked.max_send_wr, asked.max_recv_wr) <= channel::kMaxQueueDepth &&
              std::max(asked.max_send_sge, asked.max_recv_sge) <= kMaxSegments &&
              asked.max_inline_data <= kMaxInlineBytes,
          "the QP's capacity is above the device's limits");
  // NCCL asks for one clear-to-send entry's worth, and then posts up to eight.
  if (asked.max_inline_data > 0) asked.max_inline_data = kMaxInlineBytes;
  // The rest of the entry's last cache line comes free.
  const uint32_t room = channel::QueueLayout::send_stride(asked) - sizeof(channel::SendEntry);
  asked.max_inline_data = std::min(room, kMaxInlineBytes);
  return asked;
}

template <class T>
std::unique_ptr<T> take_unused(HandleTable<T>& table, uint32_t handle) {
  table.at(handle).require_unused();
  return table.take(handle);
}

}  // namespace

Client::Client(Device& device, Identity identity, uint64_t readable_address, Fd memory_file)
    : device_(device),
      worker_(device.worker()),
      identity_(std::move(identity)),
      memory_(route_to(identity_), identity_.pid, only_from_proc(std::move(memory_file))),
      doorbell_memory_("braid-doorbell", sizeof(channel::Doorbell)),
      wake_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      owner_{format("{} (pid {}) on {}", identity_.program, identity_.pid, device.settings().name),
             AsyncEvents(std::move(event_pipe_.writer)), completed} {
  require(memory_.can_read(readable_address),
          "the daemon cannot reach this program's memory, by ptrace rights or by /proc/self/mem",
          EACCES);
  doorbell = &doorbell_memory_.mapping.as<channel::Doorbell>();
  wake_fd = wake_.get();
  worker_.call([this] { worker_.attach(*this); });
}

Client::~Client() {
  std::vector<Mapping> rings;
  worker_.call([&] {
    worker_.detach(*this);
    queues_.for_each([&](WorkQueue& queue) {
      rings.push_back(queue.take_memory());
      queues_.take(queue.handle());
    });
    srqs_.for_each([&](Srq& srq) {
      rings.push_back(srq.take_memory());
      srqs_.take(srq.handle());
    });
    for (const auto& [key, region] : regions_) worker_.engine().regions().remove(key);
  });
}

Answer Client::welcome(uint32_t device_index) {
  return Answer(channel::OpenDevice::Reply{device_index, device_.settings().shares_cores()},
                std::move(doorbell_memory_.fd),
                Fd(checked(fcntl(wake_fd, F_DUPFD_CLOEXEC, 0), "dup")),
                std::move(event_pipe_.reader));
}

void Client::take_work() {
  doorbell->collect([this](uint32_t slot) {
    if (slot < channel::Doorbell::kFirstSrq) {
      if (WorkQueue* queue = queues_.in_slot(slot)) queue->take_work();
    } else if (Srq* srq = srqs_.in_slot(slot - channel::Doorbell::kFirstSrq)) {
      srq->take_work();
    }
  });
}

void Client::on_memory_fault() {
  if (!memory_.is_gone()) return;
  queues_.for_each([](const WorkQueue& queue) {
    if (const auto* tag = dynamic_cast<const TagQueue*>(&queue)) tag->qp()->silence();
  });
}

Answer Client::serve(const channel::Message& request) {
  const uint32_t handle = request.body_as<channel::Handle>().handle;
  switch (static_cast<Type>(request.code)) {
    case Type::kCreateDomain:
      return Answer(channel::Handle{domains_.emplace(device_.next_domain_id()).handle});
    case Type::kDestroyDomain:
      take_unused(domains_, handle);
      return {};
    case Type::kRegister:
      return add_region(request.body_as<channel::Register>(), request.fds[0]);
    case Type::kDeregister:
      remove_region(handle);
      return {};
    case Type::kCreateChannel:
      return create_channel();
    case Type::kDestroyChannel:
      take_unused(channels_, handle);
      return {};
    case Type::kCreateCq:
      return create_cq(request.body_as<channel::CreateCq>());
    case Type::kDestroyCq:
      take_unused(cqs_, handle);
      return {};
    case Type::kCreateQp:
      return create_qp(request.body_as<channel::CreateQp>());
    case Type::kDestroyQp:
      destroy_qp(handle);
      return {};
    case Type::kCreateSrq:
      return create_srq(request.body_as<channel::CreateSrq>());
    case Type::kDestroySrq:
      destroy_srq(handle);
      return {};
    case Type::kQueryPlane: {
      const std::vector<braid_plane_info> planes = device_.describe_planes();
      const uint32_t index = request.body_as<channel::QueryPlane>().index;
      require(index < planes.size(), "there is no such plane", ENOENT);
      return Answer(planes[index]);
    }
    default:
      break;
  }
  Answer answer;
  worker_.call([&] { answer = serve_on_worker(request); });
  return answer;
}

Answer Client::serve_on_worker(const channel::Message& request) {
  const uint32_t handle = request.body_as<channel::Handle>().handle;
  const auto queue = [&]() -> TagQueue& {
    auto* tag = dynamic_cast<TagQueue*>(&queues_.at(handle));
    require(tag != nullptr, "a UD QP has no MetaRoCE options or flows", EOPNOTSUPP);
    return *tag;
  };
  const auto sender = [&]() -> const Sender& {
    const Sender* connected = queue().qp()->engine_qp().sender();
    require(connected != nullptr, "the QP is not connected", ENOTCONN);
    return *connected;
  };
  switch (static_cast<Type>(request.code)) {
    case Type::kModifyQp: {
      const auto modify = request.body_as<channel::ModifyQp>();
      queues_.at(handle).modify(modify.attributes, modify.mask);
      return {};
    }
    case Type::kQueryQp:
      return Answer(queues_.at(handle).query());
    case Type::kCreateAddress:
      return create_address(request.body_as<channel::CreateAddress>());
    case Type::kDestroyAddress:
      addresses_.take(handle);
      return {};
    case Type::kSwapCqRings: {
      const auto swap = request.body_as<channel::SwapCqRings>();
      cqs_.at(handle).swap_rings(cqs_.at(swap.spare), swap.most_entries);
      return {};
    }
    case Type::kArmSrq:
      srqs_.at(handle).arm(request.body_as<channel::ArmSrq>().limit);
      return {};
    case Type::kQuerySrq:
      return Answer(srqs_.at(handle).query());
    case Type::kSetQpOptions:
      queue().qp()->set_options(queue(), request.body_as<channel::SetQpOptions>().options);
      return {};
    case Type::kSetQpFaults:
      queue().qp()->set_faults(worker_.qp_faults(), request.body_as<channel::SetQpFaults>().faults);
      return {};
    case Type::kQueryQpFaults:
      return Answer(queue().qp()->fault_counts());
    case Type::kQueryQpTelemetry:
      sender();
      return Answer(telemetry_of(*queue().qp()));
    case Type::kQueryFlow: {
      const uint32_t flow = request.body_as<channel::QueryFlow>().flow;
      require(flow < sender().flows().size(), "there is no such flow", ENOENT);
      return Answer(telemetry_of(*sender().flows()[flow]));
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

Answer Client::create_cq(const channel::CreateCq& request) {
  require(request.depth >= 1 && request.depth <= channel::kMaxCqDepth,
          "the CQ's depth is outside the device's limits");
  CompletionChannel* events = request.channel != 0 ? &channels_.at(request.channel) : nullptr;
  const uint32_t depth = std::bit_ceil(request.depth);
  SharedMemory memory("braid-cq", channel::CqHeader::bytes_for(depth));
  const CompletionQueue& cq = cqs_.emplace(std::move(memory.mapping), depth, events, owner_.events);
  return Answer(channel::CreateCq::Reply{cq.handle(), depth}, std::move(memory.fd));
}

Answer Client::create_address(const channel::CreateAddress& request) {
  Domain& domain = domains_.at(request.domain);
  return Answer(
      channel::Handle{addresses_.emplace(domain, request.attributes, device_.settings()).handle});
}

Answer Client::create_srq(const channel::CreateSrq& request) {
  Domain& domain = domains_.at(request.domain);
  require(request.depth >= 1 && request.depth <= channel::kMaxQueueDepth &&
              request.segments <= kMaxSegments,
          "the SRQ's capacity is outside the device's limits");
  SharedMemory memory("braid-srq", channel::QueueLayout(request.capacity()).bytes());
  channel::Handle reply{};
  worker_.call([&] {
    reply.handle = srqs_
                       .emplace(worker_.engine(), domain, std::move(memory.mapping),
                                request.capacity(), owner_.events)
                       .handle();
  });
  return Answer(reply, std::move(memory.fd));
}

void Client::destroy_srq(uint32_t handle) {
  Mapping ring;
  worker_.call([&] { ring = take_unused(srqs_, handle)->take_memory(); });
}

Answer Client::create_qp(const channel::CreateQp& request) {
  Domain& domain = domains_.at(request.domain);
  const ibv_qp_cap capacity = grant(request.capacity, request.srq != 0);
  SharedMemory memory("braid-qp", channel::QueueLayout(capacity).bytes());
  WorkQueue::Parts parts{.memory = std::move(memory.mapping),
                         .capacity = capacity,
                         .send_cq = cqs_.at(request.send_cq),
                         .receive_cq = cqs_.at(request.receive_cq),
                         .srq = request.srq != 0 ? &srqs_.at(request.srq) : nullptr,
                         .owner = owner_};
  Engine& engine = worker_.engine();
  const DeviceSettings& settings = device_.settings();
  const WorkQueue* queue = nullptr;
  worker_.call([&] {
    if (request.is_ud != 0) {
      require(request.adds_tag == 0, "a UD QP has no tags", EOPNOTSUPP);
      queue = &queues_.emplace<UdQueue>(std::move(parts), engine, settings, domain, addresses_);
    } else if (request.adds_tag != 0) {
      queue = &queues_.emplace<TagQueue>(
          std::move(parts), find_qp(request.tagged_number & channel::kQpNumberMask, domain),
          request.tagged_number >> channel::kTagShift);
    } else {
      queue = &queues_.emplace<TagQueue>(std::move(parts),
                                         std::make_shared<Qp>(engine, settings, domain), 0);
    }
  });
  return Answer(channel::CreateQp::Reply{queue->handle(), queue->qp_number(), capacity},
                std::move(memory.fd));
}

std::shared_ptr<Qp> Client::find_qp(uint32_t number, const Domain& domain) const {
  std::shared_ptr<Qp> found;
  queues_.for_each([&](const WorkQueue& queue) {
    const auto* tag = dynamic_cast<const TagQueue*>(&queue);
    if (tag != nullptr && tag->qp()->number() == number) found = tag->qp();
  });
  require(found != nullptr, "source_qpn names none of this client's QPs");
  require(&found->domain() == &domain, "a tag is in its QP's protection domain");
  return found;
}

void Client::destroy_qp(uint32_t handle) {
  Mapping rings;
  worker_.call([&] { rings = queues_.take(handle)->take_memory(); });
}

}  // namespace braid::device
