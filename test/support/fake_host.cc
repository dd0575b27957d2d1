#include "test/support/fake_host.h"

#include <algorithm>

#include "test/support/workload.h"

namespace braid::test {
namespace {

std::vector<Status> statuses_of(const std::vector<Completion>& completions) {
  std::vector<Status> statuses(completions.size());
  std::ranges::transform(completions, statuses.begin(), &Completion::status);
  return statuses;
}

}  // namespace

size_t FakeMemory::perform(std::span<const Copy> copies) {
  ++calls;
  for (const Copy& copy : copies) {
    auto* target = reinterpret_cast<uint8_t*>(copy.address);
    if (target < unmapped.data() + unmapped.size() && unmapped.data() < target + copy.length) {
      return &copy - copies.data();
    }
    if (copy.view != nullptr && copy.view->is_broken()) return &copy - copies.data();
    if (copy.kind == Copy::Kind::kLoad) {
      std::memcpy(copy.buffer, target, copy.length);
      continue;
    }
    if (copy.is_atomic()) {
      store(target, copy.apply_atomic(load<uint64_t>(target)));
    } else if (copy.kind == Copy::Kind::kReduce) {
      copy.reduction.apply({copy.buffer, copy.length}, target);
    } else {
      std::memcpy(target, copy.buffer, copy.length);
    }
    if (after_store) after_store(copy);
  }
  return copies.size();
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

Buffer& FakeHost::add_buffer(size_t bytes, uint8_t access, bool relaxed_ordering) {
  Buffer& buffer = buffers_.emplace_back();
  buffer.bytes.resize(bytes);
  buffer.key = 0x1000 * number_ + buffers_.size();
  fill_random(buffer.bytes, buffer.key);
  engine.mrs().add(buffer.key, {&memory, kPd, buffer.address(), buffer.address(), bytes, access,
                                relaxed_ordering});
  return buffer;
}

MemoryView& FakeHost::map(Buffer& buffer) {
  MemoryView& view = views_.emplace_back();
  view.first_address = buffer.address();
  view.data = buffer.bytes.data();
  Mr region = *engine.mrs().find(buffer.key, kPd, buffer.address(), 0, kLocalRead);
  region.view = &view;
  engine.mrs().remove(buffer.key);
  engine.mrs().add(buffer.key, region);
  return view;
}

uint32_t FakeHost::add_relaxed_key(const Buffer& buffer) {
  Mr region = *engine.mrs().find(buffer.key, kPd, buffer.address(), 0, kLocalRead);
  region.relaxed_ordering = true;
  const uint32_t key = buffer.key | 1U << 30;
  engine.mrs().add(key, region);
  return key;
}

uint32_t FakeHost::add_sum_key(const Buffer& buffer) {
  Mr region = *engine.mrs().find(buffer.key, kPd, buffer.address(), 0, kLocalRead);
  region.reduction = {Reduction::Operator::kSum, Reduction::Type::kInt32};
  const uint32_t key = buffer.key | 1U << 31;
  engine.mrs().add(key, region);
  return key;
}

Endpoint& FakeHost::add_qp() {
  QueuePair& qp = *engine.create_qp(0x10000 * number_ + endpoints_.size(), kPd);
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
