#include "drivers/control/client_queues.h"

#include <bit>
#include <ranges>

namespace braid::device {
namespace {

ibv_qp_cap grant(ibv_qp_cap asked, bool has_srq) {
  if (has_srq) asked.max_recv_wr = asked.max_recv_sge = 0;
  require_within("max_send_wr", asked.max_send_wr, 0, channel::kMaxQueueDepth, "max_qp_wr");
  require_within("max_recv_wr", asked.max_recv_wr, 0, channel::kMaxQueueDepth, "max_qp_wr");
  require_within("max_send_sge", asked.max_send_sge, 0, kMaxSges, "max_sge");
  require_within("max_recv_sge", asked.max_recv_sge, 0, kMaxSges, "max_sge");
  require_within("max_inline_data", asked.max_inline_data, 0, kMaxInlineBytes);
  // NCCL asks for one clear-to-send entry's worth, and then posts up to eight.
  if (asked.max_inline_data > 0) asked.max_inline_data = kMaxInlineBytes;
  // Inline data may also fill the rest of the WQE's last cache line.
  const uint32_t room = channel::QueueLayout::send_stride(asked) - sizeof(channel::SendWqe);
  asked.max_inline_data = std::min(room, kMaxInlineBytes);
  return asked;
}

// Programs keep an SRQ full, so it is charged at once for the engine's copy of every receive.
uint64_t private_bytes_of_srq(uint32_t depth) {
  return sizeof(Srq) + depth * sizeof(Receive) + std::bit_ceil(depth) * sizeof(void*);
}

}  // namespace

Answer ClientQueues::create_channel() {
  CompletionChannel& made = channels_.emplace(device_.event_flusher(), account_);
  return Answer(channel::Handle{made.handle}, made.cqs.take_reader());
}

void ClientQueues::destroy_channel(uint32_t handle) {
  channels_.destroy_unused(handle, "the completion channel is still in use; first destroy its CQs");
}

Answer ClientQueues::create_cq(const channel::CreateCq& request) {
  require_within("cqe", request.depth, 1, channel::kMaxCqDepth, "max_cqe");
  CompletionChannel* channel = request.channel != 0 ? &channels_.at(request.channel) : nullptr;
  const uint32_t depth = std::bit_ceil(request.depth);
  const uint32_t workers = workers_.views().size();
  RingMemory memory = arena_.allocate(channel::CqHeader::bytes_for(depth, workers));
  channel::CreateCq::Reply reply{.depth = depth, .place = memory.place()};
  Fd chunk = memory.chunk_file();
  reply.handle = cqs_.emplace(std::move(memory), depth, workers, channel, events_).handle();
  return Answer(reply, std::move(chunk));
}

void ClientQueues::destroy_cq(uint32_t handle) {
  cqs_.destroy_unused(handle, "the CQ is still in use; first destroy its QPs");
}

void ClientQueues::swap_cq_rings(const channel::SwapCqRings& request) {
  CompletionQueue& cq = cqs_.at(request.handle);
  CompletionQueue& spare = cqs_.at(request.spare);
  // The client chooses how many CQEs there are, so most are copied while the workers run.
  std::vector<CompletionQueue::Held> held;
  device_.with_workers_paused([&] { held = cq.held_entries(); });
  cq.copy_entries(held, spare, request.most_entries);
  device_.with_workers_paused([&] { cq.swap_rings(held, spare, request.most_entries); });
}

Answer ClientQueues::create_address(const channel::CreateAddress& request) {
  const AddressHandle& address =
      addresses_.emplace(pds_.at(request.pd), request.attributes, device_.settings());
  workers_.on_each([&](ClientView& each) { each.addresses().add(address.handle, address); });
  return Answer(channel::Handle{address.handle});
}

void ClientQueues::destroy_address(uint32_t handle) {
  const auto address = addresses_.take(handle);
  workers_.on_each([&](ClientView& each) { each.addresses().remove(handle); });
}

Answer ClientQueues::create_srq(const channel::CreateSrq& request) {
  Pd& pd = pds_.at(request.pd);
  require_within("the SRQ's max_wr", request.depth, 1, channel::kMaxQueueDepth, "max_srq_wr");
  require_within("the SRQ's max_sge", request.sges, 0, kMaxSges, "max_srq_sge");
  ClientView& home = workers_.least_loaded();
  RingMemory memory = arena_.allocate(channel::QueueLayout(request.capacity()).bytes(),
                                      private_bytes_of_srq(request.depth));
  channel::CreateSrq::Reply reply{.worker = home.worker().index(), .place = memory.place()};
  Fd chunk = memory.chunk_file();
  Fd wake = home.wake_file();
  home.worker().call([&] {
    Srq& srq = srqs_.emplace(home.worker().engine(), pd, std::move(memory), request.capacity(),
                             home.context());
    home.add(srq);
    reply.handle = srq.handle();
  });
  return Answer(reply, std::move(chunk), std::move(wake));
}

void ClientQueues::destroy_srq(uint32_t handle) {
  Srq& srq = srqs_.at(handle);
  srq.require_unused("the SRQ is still in use; first destroy its QPs");
  RingMemory ring;
  device_.worker(srq.worker()).call([&] { ring = dismantle(srq); });
}

RingMemory ClientQueues::dismantle(Srq& srq) {
  workers_.views()[srq.worker()].remove(srq);
  return srqs_.take(srq.handle())->take_memory();
}

std::shared_ptr<RcQp> ClientQueues::qp_to_tag(const channel::CreateQp& request) const {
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

ClientView& ClientQueues::home_for(const RcQp* tagged, const Srq* srq) {
  if (tagged == nullptr)
    return srq != nullptr ? workers_.views()[srq->worker()] : workers_.least_loaded();
  const uint32_t worker = steered_queue(tagged->number(), workers_.views().size());
  require(srq == nullptr || srq->worker() == worker,
          "the tag's SRQ is on another worker than its QP; create the QP with the same SRQ");
  return workers_.views()[worker];
}

Answer ClientQueues::create_qp(const channel::CreateQp& request) {
  Pd& pd = pds_.at(request.pd);
  const ibv_qp_cap capacity = grant(request.capacity, request.srq != 0);
  Srq* srq = request.srq != 0 ? &srqs_.at(request.srq) : nullptr;
  const std::shared_ptr<RcQp> tagged = qp_to_tag(request);
  ClientView& home = home_for(tagged.get(), srq);
  Worker& worker = home.worker();
  WorkQueue::Resources resources{.memory = arena_.allocate(channel::QueueLayout(capacity).bytes(),
                                                           WorkQueue::private_bytes(capacity)),
                                 .capacity = capacity,
                                 .send_cq = cqs_.at(request.send_cq),
                                 .receive_cq = cqs_.at(request.receive_cq),
                                 .srq = srq,
                                 .client = home.context(),
                                 .scheduler = home};
  const channel::RingPlace place = resources.memory.place();
  Fd chunk = resources.memory.chunk_file();
  Fd wake = home.wake_file();
  Fd staging = home.staging_file(account_);
  if (request.is_ud != 0) home.reserve_for_ud(account_);

  const DeviceSettings& settings = device_.settings();
  WorkQueue* queue = nullptr;
  worker.call([&] {
    Engine& engine = worker.engine();
    const auto number = [&] { return unused_qp_number(engine, worker.index(), settings.workers); };
    if (request.is_ud != 0) {
      queue = &qps_.emplace<UdQueue>(std::move(resources), number(), engine, settings, pd,
                                     home.addresses());
    } else if (tagged != nullptr) {
      queue = &qps_.emplace<TagQueue>(std::move(resources), tagged,
                                      request.tagged_number >> channel::kTagShift);
    } else {
      const auto qp =
          std::make_shared<RcQp>(number(), engine, settings, pd, home.context().batches);
      queue = &qps_.emplace<TagQueue>(std::move(resources), qp, 0);
      rc_qps_[qp->number()] = qp;
    }
    home.add(*queue);
  });
  return Answer(channel::CreateQp::Reply{queue->handle(), queue->qp_number(), capacity,
                                         worker.index(), place},
                std::move(chunk), std::move(wake), std::move(staging));
}

void ClientQueues::destroy_qp(uint32_t handle) {
  WorkQueue& queue = qps_.at(handle);
  RingMemory rings;
  workers_.views()[queue.worker()].call([&] { rings = dismantle(queue); });
}

RingMemory ClientQueues::dismantle(WorkQueue& queue) {
  ClientView& home = workers_.views()[queue.worker()];
  const uint32_t handle = queue.handle();
  const auto entry = rc_qps_.find(queue.qp_number() & channel::kQpNumberMask);
  RingMemory rings = qps_.take(handle)->take_memory();
  home.remove_queue(handle);
  if (entry != rc_qps_.end() && entry->second.expired()) rc_qps_.erase(entry);
  return rings;
}

void ClientQueues::destroy_qps_and_srqs() {
  const auto destroy_all = [&](const auto& table, Worker& worker) {
    auto queues = table.objects();
    std::erase_if(queues, [&](const auto* queue) { return queue->worker() != worker.index(); });
    std::vector<RingMemory> rings;
    call_for_each(workers_.views()[worker.index()], queues | std::views::reverse,
                  [&](auto* queue) { rings.push_back(dismantle(*queue)); });
  };
  for (Worker& worker : device_.workers()) {
    destroy_all(qps_, worker);
    destroy_all(srqs_, worker);
  }
}

}  // namespace braid::device
