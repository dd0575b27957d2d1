// Two live engines, and a network between them that loses, repeats, reorders, changes and invents
// packets, always with a right CRC.

#include <deque>
#include <map>
#include <optional>

#include "test/fuzz/host.h"

namespace braid::fuzz {
namespace {

constexpr uint32_t kQp = 0x10;  // The same numbers at both ends.
constexpr uint32_t kBystanderQp = 0x20;
constexpr uint32_t kUdQp = 0x30;
constexpr uint32_t kQkey = 7;
constexpr uint8_t kTags = 2;
constexpr size_t kMaxHeld = 64;

/// The requests that have been posted and have not completed.
class Ledger final : public TagListener, public SharedReceiveQueue::Listener {
 public:
  uint64_t add_send(uint32_t length) { return add(sends, length); }
  uint64_t add_receive(uint32_t length) { return add(receives, length); }

  void on_send_completion(const Completion& completion) override {
    check(sends.erase(completion.id) == 1, "a request completes once");
    if (completion.status == Status::kSuccess) ++successes;
  }
  void on_receive_completion(const Completion& completion) override {
    const auto posted = receives.extract(completion.id);
    check(!posted.empty(), "a receive completes once");
    if (completion.status != Status::kSuccess || !is_send(completion.operation)) return;
    check(completion.length <= posted.mapped(), "a message fits its receive");
  }
  void on_failure(const Failure& /*failure*/) override {}
  void on_receive_wanted(bool /*wanted*/) override {}
  void on_limit_reached() override {}

  std::map<uint64_t, uint32_t> sends;  // Their lengths, by id.
  std::map<uint64_t, uint32_t> receives;
  int successes = 0;

 private:
  uint64_t add(std::map<uint64_t, uint32_t>& to, uint32_t length) {
    to[++last_id_] = length;
    return last_id_;
  }

  uint64_t last_id_ = 0;
};

struct Shape {
  explicit Shape(Input& input)
      : planes(1 + input.below(3)),
        mtu(input.one_of({256U, Host::kMaxMtu})),
        psn(input.one_of({0U, 0xfffffeU, 0x7ffeU})),
        shares_receives(input.rarely()),
        unordered(input.rarely()),
        direct_ethernet(input.rarely()),
        profile(*builtin_profile(kBuiltinProfiles.at(input.below(kBuiltinProfiles.size())),
                                 kIdealHost)),
        limits{.timeout = 1ms, .rnr_retry = input.one_of<uint8_t>({7, 1}), .max_reads = 2} {
    profile.tx_flows = input.one_of({4U, 1U, 16U});
    if (input.rarely()) profile.rx_flows = 2;
    if (input.rarely()) profile.sack = static_cast<SackMode>(input.below(4));
    if (input.rarely()) profile.send_last = !profile.send_last;
    if (input.rarely()) profile.request_timeout = 2ms;
  }

  uint8_t planes;
  uint32_t mtu;
  uint32_t psn;
  bool shares_receives;
  bool unordered;
  bool direct_ethernet;
  Profile profile;
  RetryLimits limits;
};

struct End {
  End(uint8_t number, const Shape& shape) : host(number, shape.planes, shape.direct_ethernet) {
    for (uint8_t tag = 0; tag < kTags; ++tag) qp.add_tag(tag, ledger);
    bystander.add_tag(0, bystanders_ledger);
    ud.qkey = kQkey;
  }

  Ledger ledger;
  Ledger bystanders_ledger;
  Host host;
  SharedReceiveQueue srq{host.engine.receive_pool(), Program::kPd, ledger};
  QueuePair& qp = *host.engine.create_qp(kQp, Program::kPd, host.engine.own_batches());
  QueuePair& bystander =
      *host.engine.create_qp(kBystanderQp, Program::kPd, host.engine.own_batches());
  UdQp ud{host.engine.ud(), kUdQp, Program::kPd, host.engine.own_batches(), ledger};
  std::deque<Packet> held;  // What it has sent, and the network has not let go of.
};

class Network {
 public:
  explicit Network(Input& input) : input_(input), shape_(input) {
    wait(1ms);
    for (End* end : {&a_, &b_}) {
      connect(*end, end->qp);
      connect(*end, end->bystander);
    }
  }

  void step() {
    enum class Step : uint8_t {
      kPost,
      kPostReceive,
      kExchange,
      kPostMany,
      kRunTimers,
      kHold,
      kRelease,
      kReleaseBurst,
      kInvent,
      kWait,
      kUseUd,
      kMishap,
      kCount
    };
    const Step step = input_.choice<Step>();
    End& end = input_.flag() ? b_ : a_;
    switch (step) {
      case Step::kPost:
        return post(end);
      case Step::kPostReceive:
        return post_receive(end);
      case Step::kExchange:
        return exchange();
      case Step::kPostMany:
        return post_many(end);
      case Step::kRunTimers:
        return run_timers(end);
      case Step::kHold:
        return hold(end);
      case Step::kRelease:
        return release(end, 1);
      case Step::kReleaseBurst:
        return release(end, 2 + input_.below(8));
      case Step::kInvent:
        return deliver(other(end), {invent(end)});
      case Step::kWait:
        return wait(input_.time(100ms));
      case Step::kUseUd:
        return use_ud(end);
      default:
        return mishap(end);
    }
  }

  void finish() {
    for (int round = 0; round < 3; ++round) exchange();
    for (End* end : {&a_, &b_}) {
      check(!end->host.program.was_touched(kLocalOnly), "a peer needs remote access");
      end->qp.fail_all_tags({});
      end->ud.fail_soon({});
      end->host.engine.settle();
      check(end->ledger.sends.empty(), "every request completes");
      check(end->ledger.receives.size() == end->srq.size(), "every receive completes");
      check(end->host.engine.messages_in_use() == 0, "a failed QP holds nothing");
      for (uint8_t plane = 0; plane < shape_.planes; ++plane)
        end->host.engine.set_link(plane, true);
    }
    check_bystander();
    check_destruction();
  }

 private:
  End& other(const End& end) { return &end == &a_ ? b_ : a_; }
  Tag& some_tag(End& end) { return *end.qp.tags().find(input_.below(kTags)); }

  uint32_t some_length() {
    const uint32_t mtu = shape_.mtu;
    return input_.one_of({8U, 0U, 1U, 65U, mtu, mtu + 1, 3 * mtu - 2, Program::kRegionBytes});
  }

  void connect(End& end, QueuePair& qp) {
    Peer peer{qp.number(), shape_.mtu, {}, &shape_.profile};
    for (uint8_t plane = 0; plane < shape_.planes; ++plane) {
      peer.paths.push_back({plane, other(end).host.address(plane)});
    }
    for (const auto& tag : qp.tags()) {
      tag->start_receiving_at(shape_.psn);
      tag->start_sending_at(shape_.psn);
      tag->set_unordered(shape_.unordered, shape_.unordered);
      if (shape_.shares_receives && &qp == &end.qp) tag->draw_from(&end.srq);
    }
    qp.set_access(kRemoteWrite | kRemoteRead | kRemoteAtomic);
    qp.connect(peer);
    qp.set_retry_limits(shape_.limits);
  }

  void post(End& end) {
    static constexpr std::array<uint8_t, 65> kInline{};
    const auto operation = static_cast<Operation>(input_.below(8));
    const uint32_t length = is_atomic(operation) ? kAtomicBytes : some_length();
    const uint8_t flags = input_.byte();
    const std::array local{Program::some_range(input_, length / 2),
                           Program::some_range(input_, length - length / 2)};
    const Sge whole = Program::some_range(input_, length);
    const Sge remote = Program::some_range(input_, length, input_.rarely() ? kForeign : kRelaxed);
    some_tag(end).post({.id = end.ledger.add_send(length),
                        .operation = operation,
                        .fenced = (flags & 3) == 3,
                        .is_inline = (flags & 4) != 0 && length <= kInline.size(),
                        .rkey = remote.key,
                        .remote_address = remote.address,
                        .sges = (flags & 16) != 0 ? std::span(local) : std::span(&whole, 1),
                        .inline_data = Bytes(kInline).first(std::min<size_t>(length, 65))});
  }

  /// Enough to fill windows.
  void post_many(End& end) {
    const Sge range = Program::some_range(input_, Program::kRegionBytes);
    const Operation operation = input_.one_of({Operation::kWrite, Operation::kRead});
    for (uint32_t left = 2 + input_.below(6); left > 0; --left) {
      end.qp.tags().find(0)->post({.id = end.ledger.add_send(range.length),
                                   .operation = operation,
                                   .rkey = range.key,
                                   .remote_address = range.address,
                                   .sges = {&range, 1}});
    }
  }

  /// Goes from one deadline to the next, while all that it sends on one plane is lost.
  void run_timers(End& end) {
    const uint8_t silent = input_.below(shape_.planes);
    for (uint32_t left = 1 + input_.below(8); left > 0; --left) {
      wait(std::clamp<Nanos>(end.host.engine.next_deadline() - now_, 0ns, 100ms));
      std::vector<Packet> packets = end.host.transmit();
      std::erase_if(packets, [&](const Packet& packet) { return packet.plane == silent; });
      other(end).host.receive(std::move(packets));
      end.host.receive(other(end).host.transmit());
    }
  }

  void post_receive(End& end) {
    const std::array sges{Program::some_range(input_, some_length()),
                          Program::some_range(input_, some_length())};
    const ReceiveRequest request{.id = end.ledger.add_receive(sges[0].length + sges[1].length),
                                 .sges = sges};
    shape_.shares_receives ? end.srq.post(request) : some_tag(end).post(request);
  }

  void use_ud(End& end) {
    const Sge sge = Program::some_range(input_, some_length());
    if (input_.flag()) {
      end.ud.post(ReceiveRequest{end.ledger.add_receive(sge.length), {&sge, 1}});
      return;
    }
    end.ud.post({.id = end.ledger.add_send(sge.length),
                 .operation = input_.one_of({Operation::kSend, Operation::kSendImmediate}),
                 .sges = {&sge, 1}},
                {other(end).host.address(0), kUdQp, kQkey});
  }

  void mishap(End& end) {
    Engine& engine = end.host.engine;
    switch (input_.below(6)) {
      case 0:
        return engine.set_link(input_.below(shape_.planes), input_.flag());
      case 1:
        return engine.set_drained(shape_.planes - 1, shape_.planes > 1 && input_.flag());
      case 2:
        return end.host.program.deregister(input_.one_of({kOpen, kRelaxed}));
      case 3:
        return end.host.program.unmap(kOpen);
      case 4:
        return some_tag(end).fail_soon({});
      default:  // What the network holds is then from an earlier life of the QP.
        end.qp.fail_all_tags({});
        engine.settle();
        end.qp.reset();
        if (input_.flag()) exchange();
        return connect(end, end.qp);
    }
  }

  void wait(Nanos time) {
    now_ += time;
    for (End* end : {&a_, &b_}) end->host.set_time(now_);
  }

  /// A round trip in which nothing goes wrong.
  void exchange() {
    for (End* end : {&a_, &b_}) {
      std::vector<Packet> packets = end->host.transmit();
      wait(4us);
      other(*end).host.receive(std::move(packets));
    }
  }

  void hold(End& end) {
    for (Packet& packet : end.host.transmit()) end.held.push_back(std::move(packet));
    while (end.held.size() > kMaxHeld) end.held.pop_front();
  }

  void release(End& from, uint32_t count) {
    if (from.held.empty()) hold(from);
    std::vector<Packet> burst;
    while (burst.size() < count && !from.held.empty()) {
      const auto chosen = from.held.begin() + input_.below(from.held.size());
      Packet& packet = burst.emplace_back(*chosen);
      if (!input_.rarely()) from.held.erase(chosen);
      input_.spoil(packet.bytes);
      if (input_.rarely()) packet.envelope.ecn = Ecn::kCongested;
      if (input_.rarely()) packet.plane = input_.below(shape_.planes);
      if (input_.rarely()) packet.envelope.peer = IpAddress::from_v4({10, 0, 0, input_.byte()});
    }
    deliver(other(from), std::move(burst));
  }

  /// Any bytes at all, after a base header that usually names the QP.
  Packet invent(const End& from) {
    const uint8_t plane = input_.below(shape_.planes);
    Packet packet{
        plane, {from.host.address(plane)}, std::vector<uint8_t>(sizeof(wire::BaseHeader))};
    build<wire::BaseHeader>(packet.bytes.data(),
                            static_cast<wire::Opcode>(wire::kTransportMetaRoce | input_.below(32)),
                            uint8_t{0}, static_cast<uint16_t>(input_.below(4)), kQp, kQp);
    const Bytes rest = input_.bytes(input_.below(100));
    packet.bytes.insert(packet.bytes.end(), rest.begin(), rest.end());
    packet.bytes.resize(packet.bytes.size() + some_length() + wire::kMcrcBytes);
    input_.spoil(packet.bytes);
    if (input_.rarely()) packet.envelope.service = Service::kRoce;
    return packet;
  }

  // Whoever knows a QP's number can break it, so the network is not told the bystander's.
  static void deliver(End& to, std::vector<Packet> burst) {
    std::erase_if(burst, [](const Packet& packet) {
      return packet.bytes.size() >= sizeof(wire::BaseHeader) &&
             load<wire::BaseHeader>(packet.bytes.data()).destination_qp == kBystanderQp;
    });
    to.host.receive(std::move(burst));
  }

  void check_bystander() {
    a_.bystander.tags().find(0)->post(SendRequest{.id = a_.bystanders_ledger.add_send(0)});
    b_.bystander.tags().find(0)->post(ReceiveRequest{.id = b_.bystanders_ledger.add_receive(0)});
    for (int round = 0; round < 1000 && !a_.bystanders_ledger.sends.empty(); ++round) {
      exchange();
      wait(10us);
    }
    check(a_.bystanders_ledger.successes == 1, "other QPs go on");
  }

  /// What the network still holds then arrives for a QP that lingers, and for one that has gone.
  void check_destruction() {
    for (End* end : {&a_, &b_}) end->host.engine.destroy_qp(end->qp);
    for (const Nanos delay : {1us, 3'000'000us}) {
      wait(delay);
      for (End* end : {&a_, &b_}) {
        deliver(other(*end), {end->held.begin(), end->held.end()});
        other(*end).host.transmit();
      }
    }
    check(!a_.host.engine.has_qp(kQp) && !b_.host.engine.has_qp(kQp), "a destroyed QP ends");
  }

  Input& input_;
  const Shape shape_;
  End a_{1, shape_};
  End b_{2, shape_};
  Nanos now_{};
};

}  // namespace

void run(Input input) {
  Network network(input);
  while (!input.empty()) network.step();
  network.finish();
}

}  // namespace braid::fuzz
