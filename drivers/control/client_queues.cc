// A client's CQs, SRQs, QPs and address handles, and which worker gets each.

#include <bit>

#include "drivers/control/client.h"
#include "drivers/queues/qp/qp_rules.h"
#include "drivers/queues/qp/telemetry.h"

namespace braid::device {
namespace {

using channel::Type;

ibv_qp_cap grant(ibv_qp_cap asked, bool has_srq) {
  if (has_srq) asked.max_recv_wr = asked.max_recv_sge = 0;
  require_within("max_send_wr", asked.max_send_wr, 0, channel::kMaxQueueDepth, "max_qp_wr");
  require_within("max_recv_wr", asked.max_recv_wr, 0, channel::kMaxQueueDepth, "max_qp_wr");
  require_within("max_send_sge", asked.max_send_sge, 0, kMaxSges, "max_sge");
  require_within("max_recv_sge", asked.max_recv_sge, 0, kMaxSges, "max_sge");
  require_within("max_inline_data", asked.max_inline_data, 0, kMaxInlineBytes);
  // NCCL asks for one clear-to-send entry's worth, and then posts up to eight.
  if (asked.max_inline_data > 0) asked.max_inline_data = kMaxInlineBytes;
  // The rest of the entry's last cache line comes free.
  const uint32_t room = channel::QueueLayout::send_stride(asked) - sizeof(channel::SendWqe);
  asked.max_inline_data = std::min(room, kMaxInlineBytes);
  return asked;
}

// An SRQ is there to be kept full, so it is charged at once for the engine's copy of every receive.
uint64_t private_bytes_of_srq(uint32_t depth) {
  return sizeof(Srq) + depth * sizeof(Receive) + std::bit_ceil(depth) * sizeof(void*);
}

RcQp& rc_qp_of(const WorkQueue& queue) {
  require(queue.rc_qp() != nullptr, "a UD QP has no MetaRoCE flows; use an RC QP", EOPNOTSUPP);
  return *queue.rc_qp();
}

const RcQp& connected_qp_of(const WorkQueue& queue) {
  const RcQp& qp = rc_qp_of(queue);
  require(qp.engine_qp().sender() != nullptr, "the QP is not connected; first move it to RTR",
          ENOTCONN);
  return qp;
}

// Even to read an enumeration whose value is out of its range is undefined. Such a value becomes
// one that is in range, and is refused if the mask names it.
ibv_qp_attr with_readable_enums(ibv_qp_attr attributes) {
  const auto limit = [](auto& field, uint32_t highest, uint32_t otherwise) {
    uint8_t* bytes = bytes_of(field).data();
    if (load<uint32_t>(bytes) > highest) store(bytes, otherwise);
  };
  limit(attributes.qp_state, IBV_QPS_ERR, IBV_QPS_UNKNOWN);
  limit(attributes.cur_qp_state, IBV_QPS_ERR, IBV_QPS_UNKNOWN);
  limit(attributes.path_mtu, BRAID_MTU_8192, 0);
  return attributes;
}

Answer serve_on_worker(const channel::Message& request, WorkQueue& queue, Worker& worker) {
  switch (static_cast<Type>(request.code)) {
    case Type::kModifyQp: {
      const auto modify = request.body_as<channel::ModifyQp>();
      queue.modify(with_readable_enums(modify.attributes), modify.mask);
      return {};
    }
    case Type::kSetQpOptions:
      queue.set_options(request.body_as<channel::SetQpOptions>().options);
      return {};
    case Type::kSetQpFaults:
      rc_qp_of(queue).set_faults(worker.qp_faults(),
                                 request.body_as<channel::SetQpFaults>().faults);
      return {};
    case Type::kQueryQpFaults:
      return Answer(rc_qp_of(queue).fault_counts());
    case Type::kQueryQpTelemetry:
      return Answer(telemetry_of(connected_qp_of(queue)));
    case Type::kQueryFlow: {
      const uint32_t flow = request.body_as<channel::QueryFlow>().flow;
      const Sender& sender = *connected_qp_of(queue).engine_qp().sender();
      require(flow < sender.flows().size(), "there is no such flow", ENOENT);
      return Answer(telemetry_of(*sender.flows()[flow]));
    }
    default:
      return Answer(queue.query());
  }
}

}  // namespace

// A client's own QPs are the ones most likely to be busy at the same time.
ClientView& Client::least_loaded() {
  return *std::ranges::min_element(views_, {}, [](const ClientView& each) {
    return std::pair(each.load(), each.worker().load.qps + each.worker().load.srqs);
  });
}

Answer Client::create_cq(const channel::CreateCq& request) {
  require_within("cqe", request.depth, 1, channel::kMaxCqDepth, "max_cqe");
  CompletionChannel* channel = request.channel != 0 ? &channels_.at(request.channel) : nullptr;
  const uint32_t depth = std::bit_ceil(request.depth);
  const uint32_t workers = views_.size();
  RingMemory memory = arena_.allocate(channel::CqHeader::bytes_for(depth, workers));
  channel::CreateCq::Reply reply{.depth = depth, .place = memory.place()};
  Fd chunk = memory.chunk_file();
  reply.handle = cqs_.emplace(std::move(memory), depth, workers, channel, events_).handle();
  return Answer(reply, std::move(chunk));
}

void Client::swap_cq_rings(const channel::SwapCqRings& request) {
  CompletionQueue& cq = cqs_.at(request.handle);
  CompletionQueue& spare = cqs_.at(request.spare);
  // The client chooses how many entries there are, so the workers run while most of them move.
  std::vector<CompletionQueue::Held> held;
  device_.with_workers_paused([&] { held = cq.held_entries(); });
  cq.copy_entries(held, spare, request.most_entries);
  device_.with_workers_paused([&] { cq.swap_rings(held, spare, request.most_entries); });
}

Answer Client::create_address(const channel::CreateAddress& request) {
  const AddressHandle& address =
      addresses_.emplace(pds_.at(request.pd), request.attributes, device_.settings());
  on_each_worker([&](ClientView& each) { each.addresses().add(address.handle, address); });
  return Answer(channel::Handle{address.handle});
}

void Client::destroy_address(uint32_t handle) {
  const auto address = addresses_.take(handle);
  on_each_worker([&](ClientView& each) { each.addresses().remove(handle); });
}

Answer Client::create_srq(const channel::CreateSrq& request) {
  Pd& pd = pds_.at(request.pd);
  require_within("the SRQ's max_wr", request.depth, 1, channel::kMaxQueueDepth, "max_srq_wr");
  require_within("the SRQ's max_sge", request.sges, 0, kMaxSges, "max_srq_sge");
  ClientView& home = least_loaded();
  RingMemory memory = arena_.allocate(channel::QueueLayout(request.capacity()).bytes(),
                                      private_bytes_of_srq(request.depth));
  channel::CreateSrq::Reply reply{.worker = home.worker().index(), .place = memory.place()};
  Fd chunk = memory.chunk_file();
  Fd wake = home.wake_file();
  home.worker().call([&] {
    Srq& srq = srqs_.emplace(home.worker().engine(), pd, std::move(memory), request.capacity(),
                             home.owner());
    home.add(srq);
    reply.handle = srq.handle();
  });
  return Answer(reply, std::move(chunk), std::move(wake));
}

Answer Client::serve_srq(const channel::Message& request) {
  Srq& srq = srqs_.at(request.body_as<channel::Handle>().handle);
  const bool arms = static_cast<Type>(request.code) == Type::kArmSrq;
  Answer answer;
  device_.worker(srq.worker()).call([&] {
    if (arms) srq.arm(request.body_as<channel::ArmSrq>().limit);
    answer = Answer(srq.query());
  });
  return answer;
}

void Client::destroy_srq(uint32_t handle) {
  Srq& srq = srqs_.at(handle);
  srq.require_unused("the SRQ is still in use; first destroy its QPs");
  RingMemory ring;
  device_.worker(srq.worker()).call([&] { ring = dismantle(srq); });
}

RingMemory Client::dismantle(Srq& srq) {
  views_[srq.worker()].remove(srq);
  return srqs_.take(srq.handle())->take_memory();
}

std::shared_ptr<RcQp> Client::qp_to_tag(const channel::CreateQp& request) const {
  if (request.adds_tag == 0) return nullptr;
  require(request.is_ud == 0, "a UD QP has no tags; use an RC QP", EOPNOTSUPP);
  const auto found = rc_qps_.find(request.tagged_number & channel::kQpNumberMask);
  require(found != rc_qps_.end(),
          "source_qpn names none of this open device's RC QPs; give a QP's number, with the tag in "
          "its top byte");
  std::shared_ptr<RcQp> qp = found->second.lock();
  require(&qp->pd() == &pds_.at(request.pd),
          "the tag's protection domain is not its QP's; create both in the same");
  return qp;
}

ClientView& Client::home_for(const RcQp* tagged, const Srq* srq) {
  if (tagged == nullptr) return srq != nullptr ? views_[srq->worker()] : least_loaded();
  const uint32_t worker = steered_queue(tagged->number(), views_.size());
  require(srq == nullptr || srq->worker() == worker,
          "the tag's SRQ is on another worker than its QP; create the QP with the same SRQ");
  return views_[worker];
}

Answer Client::create_qp(const channel::CreateQp& request) {
  Pd& pd = pds_.at(request.pd);
  const ibv_qp_cap capacity = grant(request.capacity, request.srq != 0);
  Srq* srq = request.srq != 0 ? &srqs_.at(request.srq) : nullptr;
  const std::shared_ptr<RcQp> tagged = qp_to_tag(request);
  ClientView& home = home_for(tagged.get(), srq);
  Worker& worker = home.worker();
  WorkQueue::Parts parts{.memory = arena_.allocate(channel::QueueLayout(capacity).bytes(),
                                                   WorkQueue::private_bytes(capacity)),
                         .capacity = capacity,
                         .send_cq = cqs_.at(request.send_cq),
                         .receive_cq = cqs_.at(request.receive_cq),
                         .srq = srq,
                         .owner = home.owner(),
                         .host = home};
  const channel::RingPlace place = parts.memory.place();
  Fd chunk = parts.memory.chunk_file();
  Fd wake = home.wake_file();

  const DeviceSettings& settings = device_.settings();
  WorkQueue* queue = nullptr;
  worker.call([&] {
    Engine& engine = worker.engine();
    const auto number = [&] { return unused_qp_number(engine, worker.index(), settings.workers); };
    if (request.is_ud != 0) {
      queue = &queues_.emplace<UdQueue>(std::move(parts), number(), engine, settings, pd,
                                        home.addresses());
    } else if (tagged != nullptr) {
      queue = &queues_.emplace<TagQueue>(std::move(parts), tagged,
                                         request.tagged_number >> channel::kTagShift);
    } else {
      const auto qp = std::make_shared<RcQp>(number(), engine, settings, pd);
      queue = &queues_.emplace<TagQueue>(std::move(parts), qp, 0);
      rc_qps_[qp->number()] = qp;
    }
    home.add(*queue);
  });
  return Answer(channel::CreateQp::Reply{queue->handle(), queue->qp_number(), capacity,
                                         worker.index(), place},
                std::move(chunk), std::move(wake));
}

Answer Client::serve_qp(const channel::Message& request) {
  WorkQueue& queue = queues_.at(request.body_as<channel::Handle>().handle);
  Worker& worker = device_.worker(queue.worker());
  Answer answer;
  worker.call([&] { answer = serve_on_worker(request, queue, worker); });
  return answer;
}

void Client::destroy_qp(uint32_t handle) {
  WorkQueue& queue = queues_.at(handle);
  RingMemory rings;
  device_.worker(queue.worker()).call([&] { rings = dismantle(queue); });
}

RingMemory Client::dismantle(WorkQueue& queue) {
  ClientView& home = views_[queue.worker()];
  const uint32_t handle = queue.handle();
  const auto entry = rc_qps_.find(queue.qp_number() & channel::kQpNumberMask);
  RingMemory rings = queues_.take(handle)->take_memory();
  home.remove_queue(handle);
  if (entry != rc_qps_.end() && entry->second.expired()) rc_qps_.erase(entry);
  return rings;
}

}  // namespace braid::device
