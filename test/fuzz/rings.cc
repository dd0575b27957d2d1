// A client that writes what it likes in its send, receive and completion rings, against the
// daemon's queues on a live engine. Its QPs are connected to each other, in virtual time.

#include <sanitizer/asan_interface.h>
#include <spdlog/spdlog.h>

#include "drivers/common/refusal.h"
#include "drivers/queues/qp/rc_qp.h"
#include "drivers/queues/qp/ud_queue.h"
#include "test/fuzz/client.h"
#include "test/fuzz/host.h"

namespace braid::fuzz {
namespace {

using namespace device;
using channel::CqHeader;

constexpr uint32_t kFirstQp = 0x10;
constexpr uint32_t kUdQp = 0x30;
constexpr uint32_t kAddressHandle = 0x10000;

/// Rings are neighbours in one mapping, so AddressSanitizer is told where each ends.
class GuardedArena {
 public:
  GuardedArena() = default;
  GuardedArena(const GuardedArena&) = delete;
  GuardedArena& operator=(const GuardedArena&) = delete;
  ~GuardedArena() {
    for (const uint8_t* guard : guards_) ASAN_UNPOISON_MEMORY_REGION(guard, kGuardBytes);
  }

  RingMemory allocate(size_t bytes) {
    static RingArena arena;
    RingMemory memory = arena.allocate(bytes + kGuardBytes);
    ASAN_UNPOISON_MEMORY_REGION(memory.data(), bytes);  // A destroyed QP may have had it.
    ASAN_POISON_MEMORY_REGION(guards_.emplace_back(memory.data() + bytes), kGuardBytes);
    return memory;
  }

 private:
  static constexpr size_t kGuardBytes = 1024;

  std::vector<const uint8_t*> guards_;
};

struct Cq {
  CqHeader* header;
  uint32_t depth;
  std::unique_ptr<CompletionQueue> daemons_end;
};

struct Queue {
  Rings rings;
  uint32_t peer_qp;
  std::unique_ptr<WorkQueue> daemons_end;  // Null once it has been destroyed.
};

class Client final : QueueScheduler {
 public:
  explicit Client(Input& input) : input_(input) {
    host_.set_time(now_);
    addresses_.add(address_.handle, address_);
    for (Cq& cq : cqs_) cq = make_cq();
    RingMemory memory = arena_.allocate(srq_rings_.bytes().size());
    srq_rings_.memory = memory.data();
    srq_.emplace(1, host_.engine, pd_, std::move(memory), srq_rings_.capacity, owner_);

    const uint8_t tags = input.rarely() ? 2 : 1;
    for (const uint32_t number : {kFirstQp, kFirstQp + 1}) {
      const auto qp = std::make_shared<RcQp>(number, host_.engine, settings_, pd_, owner_.batches);
      for (uint8_t tag = 0; tag < tags; ++tag) add_queue<TagQueue>(number ^ 1, qp, tag);
    }
    add_queue<UdQueue>(kUdQp, kUdQp, host_.engine, settings_, pd_, addresses_);
    const braid_qp_options options{.flags = input.rarely() ? input.below(4) : 0};
    for (Queue& queue : queues_) {
      unless_refused([&] { queue.daemons_end->set_options(options); });
      for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move(queue, state);
    }
  }

  void step() {
    enum class Step : uint8_t {
      kPostSend,
      kPostReceive,
      kPass,
      kPostShared,
      kConsume,
      kScribble,
      kWait,
      kControl,
      kCount
    };
    const Step step = input_.choice<Step>();
    Queue& queue = queues_[input_.below(queues_.size())];
    if (queue.daemons_end == nullptr) return;
    switch (step) {
      case Step::kPostSend: {
        channel::SendWqe entry{};
        entry.set_destination(kAddressHandle, kUdQp, kQkey);
        return queue.rings.post_send(input_, entry, some_range_);
      }
      case Step::kPostReceive:
        return queue.rings.post_receive(input_, some_range_);
      case Step::kPass:
        return pass();
      case Step::kPostShared:
        return srq_rings_.post_receive(input_, some_range_);
      case Step::kConsume:
        return consume(some_cq());
      case Step::kScribble:
        return scribble(queue);
      case Step::kWait:
        return host_.set_time(now_ += input_.time(100ms));
      default:
        return control(queue);
    }
  }

  void finish() {
    for (int round = 0; round < 3; ++round) pass();
    queues_.clear();
    srq_.reset();
    check(host_.engine.messages_in_use() == 0 && host_.engine.receive_pool().in_use() == 0,
          "all that a client held is freed");
  }

 private:
  Cq& some_cq() { return cqs_[input_.below(cqs_.size())]; }

  Cq make_cq() {
    const uint32_t depth = input_.one_of({16U, 1U, 2U, 4U});
    RingMemory memory = arena_.allocate(CqHeader::bytes_for(depth, 1));
    CqHeader* header = &memory.as<CqHeader>();
    return {header, depth,
            std::make_unique<CompletionQueue>(1, std::move(memory), depth, 1, &channel_, events_)};
  }

  template <class Kind, class... Arguments>
  void add_queue(uint32_t peer_qp, Arguments&&... arguments) {
    Srq* srq = input_.rarely() ? &*srq_ : nullptr;
    Rings rings{.capacity = some_capacity(input_)};
    if (srq != nullptr) rings.capacity.max_recv_wr = rings.capacity.max_recv_sge = 0;
    WorkQueue::Resources resources{.memory = arena_.allocate(rings.bytes().size()),
                                   .capacity = rings.capacity,
                                   .send_cq = *cqs_[0].daemons_end,
                                   .receive_cq = *cqs_[1].daemons_end,
                                   .srq = srq,
                                   .client = owner_,
                                   .scheduler = *this};
    rings.memory = resources.memory.data();
    queues_.push_back({rings, peer_qp,
                       std::make_unique<Kind>(queues_.size(), std::move(resources),
                                              std::forward<Arguments>(arguments)...)});
  }

  void on_completion() override {}
  void revisit(const WorkQueue& /*queue*/) override {}  // Each pass visits every queue.
  RequestBudget& budget() override { return budget_; }

  static void unless_refused(auto request) {
    try {
      request();
    } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): a refusal changes nothing.
    }
  }

  void move(Queue& queue, ibv_qp_state state) {
    const auto request = move_to(state, queue.peer_qp == kUdQp, host_.address(0), queue.peer_qp);
    unless_refused([&] { queue.daemons_end->modify(request.attributes, request.mask); });
  }

  /// As a worker's, with the wire looped back.
  void pass() {
    srq_->take_work();
    for (Queue& queue : queues_) {
      uint32_t allowance = UINT32_MAX;
      if (queue.daemons_end != nullptr) queue.daemons_end->take_work(allowance);
    }
    std::vector<Packet> packets = host_.transmit();
    if (!packets.empty() && input_.rarely()) packets.erase(packets.begin());
    host_.set_time(now_ += 4us);
    host_.receive(std::move(packets));
  }

  void consume(Cq& cq) {
    cq.header->ring(0, cq.depth).consumed += input_.below(4);
    cq.header->armed = input_.below(3);
  }

  void scribble(Queue& queue) {
    const Cq& cq = some_cq();
    const MutableBytes victim = input_.one_of<MutableBytes>(
        {queue.rings.bytes(),
         srq_rings_.bytes(),
         {reinterpret_cast<uint8_t*>(cq.header), CqHeader::bytes_for(cq.depth, 1)}});
    input_.spoil(victim.subspan(input_.flag() ? input_.below(victim.size()) : 0));
  }

  /// What may come over the socket while the rings are in that state.
  void control(Queue& queue) {
    switch (input_.below(6)) {
      case 0:
        return move(queue, static_cast<ibv_qp_state>(input_.below(IBV_QPS_ERR + 1)));
      case 1:
        return resize(some_cq());
      case 2:
        return unless_refused([&] { srq_->arm(input_.below(10)); });
      case 3:
        return host_.program.deregister(input_.one_of({kOpen, kRelaxed}));
      case 4:
        host_.program.unmap(kOpen);
        if (input_.flag()) queue.daemons_end->silence();
        return;
      default:
        return queue.daemons_end.reset();
    }
  }

  void resize(Cq& cq) {
    Cq& spare = spares_.emplace_back(make_cq());
    unless_refused([&] {
      const auto held = cq.daemons_end->held_entries();
      cq.daemons_end->copy_entries(held, *spare.daemons_end, UINT32_MAX);
      cq.daemons_end->swap_rings(held, *spare.daemons_end, UINT32_MAX);
      std::swap(cq.header, spare.header);
      std::swap(cq.depth, spare.depth);
    });
  }

  Input& input_;
  const Rings::SomeRange some_range_ = [this](uint32_t length) {
    return Program::some_range(input_, length, input_.rarely() ? kForeign : kRelaxed);
  };
  Nanos now_ = 1ms;
  const DeviceSettings settings_{.planes = {{.port = {.address = {Host::address_of(1, 0), 120}}}},
                                 .profiles = {{*builtin_profile("default", kIdealHost)}}};
  Host host_{1, 1};  // After the settings, since a lingering QP still points to its profile.
  GuardedArena arena_;
  EventFlusher event_flusher_;
  const AsyncEvents events_{event_flusher_, Account::unlimited()};
  CompletionChannel channel_{1, event_flusher_, Account::unlimited()};
  channel::PollerSignal poller_signal_{};
  PollerWaker pollers_{poller_signal_};
  const ClientContext owner_{"fuzzer", events_, 0, pollers_, host_.engine.own_batches()};
  // Either without limit, or with nothing beyond each queue's reserve.
  RequestBudget budget_{
      input_.rarely() ? std::make_shared<Account>(Amounts{}) : Account::unlimited(), "fuzzer"};
  Pd pd_{1, Program::kPd};
  const AddressHandle address_{kAddressHandle, pd_, vector_to(host_.address(0)), settings_};
  SlotIndex<const AddressHandle> addresses_;
  std::array<Cq, 2> cqs_;
  std::vector<Cq> spares_;
  Rings srq_rings_{.capacity = {.max_recv_wr = 4, .max_recv_sge = 2}};
  std::optional<Srq> srq_;
  std::vector<Queue> queues_;
};

}  // namespace

void run(Input input) {
  spdlog::set_level(spdlog::level::off);
  Client client(input);
  while (!input.empty()) client.step();
  client.finish();
}

}  // namespace braid::fuzz
