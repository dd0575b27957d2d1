#include "test/support/fake_host.h"

#include <algorithm>

#include "test/support/workload.h"
#include "transport/framing/mcrc.h"

namespace braid::test {
namespace {

std::vector<Status> statuses_of(const std::vector<Completion>& completions) {
  std::vector<Status> statuses(completions.size());
  std::ranges::transform(completions, statuses.begin(), &Completion::status);
  return statuses;
}

bool touches(const Copy& copy, Bytes bytes) {
  const auto* first = reinterpret_cast<const uint8_t*>(copy.address);
  return first < bytes.data() + bytes.size() && bytes.data() < first + copy.length;
}

// A Datagram's `buffer` is one of these. Each is freed as soon as the datapath gives it back, so
// that AddressSanitizer sees a late use.
using Storage = std::vector<uint8_t>;

Datagram datagram_in(Storage bytes, const Envelope& envelope = {}) {
  auto* storage = new Storage(std::move(bytes));
  return {envelope, storage->data(), static_cast<uint32_t>(storage->size()), storage};
}

void free_buffer(const Datagram& datagram) { delete static_cast<Storage*>(datagram.buffer); }

EngineSettings with_ud_address(EngineSettings settings, uint8_t host_number) {
  settings.ud_address = IpAddress::from_v4({10, 0, 0, host_number});
  return settings;
}

}  // namespace

void FakeMover::start(std::span<const Copy> copies) {
  ++calls;
  for (const Copy& copy : copies) queued_.push_back({&copy, now_ + (delay ? delay() : 0ns)});
}

Mover::Progress FakeMover::poll() {
  Progress progress;
  for (; !stalled && next_due() <= now_ && !queued_.empty(); queued_.pop_front()) {
    if (!make(*queued_.front().copy)) {
      queued_.clear();
      return {progress.succeeded, true};
    }
    ++progress.succeeded;
  }
  return progress;
}

bool FakeMover::make(const Copy& copy) const {
  if (touches(copy, unmapped) || (fails && fails(copy))) return false;
  auto* target = reinterpret_cast<uint8_t*>(copy.address);
  if (copy.kind == Copy::Kind::kLoad) {
    std::memcpy(copy.buffer, target, copy.length);
    return true;
  }
  if (copy.is_atomic()) {
    store(target, copy.apply_atomic(load<uint64_t>(target)));
  } else if (copy.kind == Copy::Kind::kReduce) {
    copy.reduction.apply({copy.buffer, copy.length}, target);
  } else {
    std::memcpy(target, copy.buffer, copy.length);
  }
  if (after_store) after_store(copy);
  return true;
}

void Endpoint::on_send_completion(const Completion& completion) {
  sends.push_back(completion);
  if (on_send) on_send(completion);
}

void Endpoint::on_receive_completion(const Completion& completion) {
  receives.push_back(completion);
  if (on_receive) on_receive(completion);
}

uint64_t Endpoint::post(SendRequest request, Sge local) {
  request.id = next_send_id_++;
  request.sges = {&local, 1};
  tag->post(request);
  return request.id;
}

uint64_t Endpoint::access(Operation operation, Sge local, Sge remote, uint64_t operand) {
  return post({.operation = operation,
               .rkey = remote.key,
               .remote_address = remote.address,
               .operand = operand},
              local);
}

uint64_t Endpoint::receive(Sge into) {
  tag->post(ReceiveRequest{.id = next_receive_id_, .sges = {&into, 1}});
  return next_receive_id_++;
}

std::vector<Status> Endpoint::send_statuses() const { return statuses_of(sends); }
std::vector<Status> Endpoint::receive_statuses() const { return statuses_of(receives); }

FakeHost::FakeHost(uint8_t host_number, EngineSettings settings)
    : datapath(with_ud_address(std::move(settings), host_number), std::make_unique<McrcFraming>()),
      number_(host_number) {}

FakeHost::~FakeHost() {
  finish_batches();
  std::ranges::for_each(empty_, free_buffer);
  for (uint8_t plane = 0; plane < planes(); ++plane) {
    std::ranges::for_each(datapath.outgoing(plane), free_buffer);
  }
}

void FakeHost::set_time(Nanos now) {
  now_ = now;
  engine.set_time(now);
}

void FakeHost::receive(uint8_t plane, std::vector<Frame> frames) {
  std::vector<Datagram> burst;
  burst.reserve(frames.size());
  for (Frame& frame : frames) burst.push_back(datagram_in(std::move(frame.bytes), frame.envelope));
  buffers_lent_ += burst.size();
  datapath.receive(plane, burst);
  free_spent();
}

std::vector<Frame> FakeHost::transmit(uint8_t plane, size_t most) {
  std::vector<Datagram>& outgoing = datapath.outgoing(plane);
  if (outgoing.empty() && engine.has_output(plane)) {
    while (empty_.size() < most)
      empty_.push_back(datagram_in(Storage(wire::kMaxPacketBytes, kStale)));
    const auto offered = std::span(empty_).last(most);
    const size_t taken = datapath.transmit(plane, offered);
    empty_.erase(empty_.end() - most, empty_.end() - most + taken);
    buffers_lent_ += taken;
    free_spent();
  }
  const auto leaving = std::span(outgoing).first(std::min(most, outgoing.size()));
  std::vector<Frame> frames;
  for (const Datagram& packet : leaving) {
    Storage& storage = *static_cast<Storage*>(packet.buffer);
    if (packet.data != nullptr) {
      frames.push_back({packet.envelope, {packet.data, packet.data + packet.size}});
    }
    std::fill_n(storage.begin(), packet.size, kStale);
    empty_.push_back({.data = storage.data(), .buffer = &storage});
  }
  buffers_lent_ -= leaving.size();
  outgoing.erase(outgoing.begin(), outgoing.begin() + std::ssize(leaving));
  return frames;
}

bool FakeHost::poll() {
  const bool retired = datapath.poll();
  free_spent();
  return retired;
}

Nanos FakeHost::next_deadline() {
  Nanos deadline = engine.next_deadline();
  for (const FakeClient& client : clients) {
    for (const FakeMover& mover : client.movers) {
      if (!mover.stalled) deadline = std::min(deadline, mover.next_due());
    }
  }
  return deadline;
}

void FakeHost::finish_batches() {
  for (FakeClient& client : clients) {
    for (FakeMover& mover : client.movers) mover.stalled = false;
  }
  for (; !engine.batch_pool().busy.empty(); poll()) {
    now_ += 1s;
    // A spilled batch needs buffers to retire. Its packets are lost.
    for (uint8_t plane = 0; plane < planes(); ++plane) {
      if (!engine.planes()[plane].spilled.empty()) transmit(plane, Engine::kMaxBurst);
    }
  }
}

void FakeHost::free_spent() {
  for (uint8_t plane = 0; plane < planes(); ++plane) {
    std::ranges::for_each(datapath.spent(plane), free_buffer);
    buffers_lent_ -= datapath.spent(plane).size();
    datapath.spent(plane).clear();
  }
}

Buffer& FakeHost::add_buffer(size_t bytes, uint8_t access, bool relaxed_ordering) {
  Buffer& buffer = buffers_.emplace_back();
  buffer.bytes.resize(bytes);
  buffer.key = 0x1000 * number_ + buffers_.size();
  fill_random(buffer.bytes, buffer.key);
  engine.mrs().add(buffer.key, {clients.back().movers.data(), kPd, buffer.address(),
                                buffer.address(), bytes, access, relaxed_ordering});
  return buffer;
}

void FakeHost::set_mover(const Buffer& buffer, Mover& mover) {
  Mr mr = mr_of(buffer);
  mr.mover = &mover;
  engine.mrs().remove(buffer.key);
  engine.mrs().add(buffer.key, mr);
}

uint32_t FakeHost::add_relaxed_key(const Buffer& buffer) {
  Mr mr = mr_of(buffer);
  mr.relaxed_ordering = true;
  const uint32_t key = buffer.key | 1U << 30;
  engine.mrs().add(key, mr);
  return key;
}

uint32_t FakeHost::add_sum_key(const Buffer& buffer) {
  Mr mr = mr_of(buffer);
  mr.reduction = {Reduction::Operator::kSum, Reduction::Type::kInt32};
  const uint32_t key = buffer.key | 1U << 29;
  engine.mrs().add(key, mr);
  return key;
}

Endpoint& FakeHost::add_qp() {
  QueuePair& qp =
      *engine.create_qp(0x10000 * number_ + endpoints_.size(), kPd, clients.back().batches);
  qp.set_access(kAllAccess);
  return add_tag(qp, 0);
}

Endpoint& FakeHost::add_tag(QueuePair& qp, uint8_t tag) {
  Endpoint& endpoint = endpoints_.emplace_back();
  endpoint.qp = &qp;
  endpoint.tag = qp.add_tag(tag, endpoint);
  return endpoint;
}

}  // namespace braid::test
