#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "transport/engine.h"

namespace braid::test {

/// This process's own memory, standing in for a program's.
class FakeMemory final : public MemorySpace {
 public:
  size_t perform(std::span<const Copy> copies) override;

  Bytes unmapped;                                // A copy that touches this fails.
  std::function<void(const Copy&)> after_store;  // What a spinning reader could see.
  size_t calls = 0;
};

/// Registered memory.
struct Buffer {
  uint64_t address(uint64_t offset = 0) const {
    return reinterpret_cast<uint64_t>(bytes.data()) + offset;
  }
  Sge sge(uint64_t offset, uint32_t length) const { return {address(offset), length, key}; }
  Sge whole() const { return sge(0, bytes.size()); }

  std::vector<uint8_t> bytes;
  uint32_t key = 0;
};

/// One tag as its program sees it.
class Endpoint final : public TagListener {
 public:
  void on_send_completion(const Completion& completion) override;
  void on_receive_completion(const Completion& completion) override;
  void on_failure(const Failure& failure) override { failures.push_back(failure); }
  void on_receive_wanted(bool wanted) override { receive_wanted = wanted; }

  /// Each returns the id that it gave the request: 0, 1, 2 and so on for each queue.
  uint64_t post(SendRequest request, Sge local);
  uint64_t send(Sge from) { return post({.operation = Operation::kSend}, from); }
  uint64_t write(Sge from, Sge to) { return access(Operation::kWrite, from, to); }
  uint64_t read(Sge into, Sge from) { return access(Operation::kRead, into, from); }
  uint64_t access(Operation operation, Sge local, Sge remote, uint64_t operand = 0);
  uint64_t receive(Sge into);

  std::vector<Status> send_statuses() const;
  std::vector<Status> receive_statuses() const;

  QueuePair* qp = nullptr;
  Tag* tag = nullptr;
  std::vector<Completion> sends;
  std::vector<Completion> receives;
  std::vector<Failure> failures;
  bool receive_wanted = false;
  std::function<void(const Completion&)> on_send;
  std::function<void(const Completion&)> on_receive;

 private:
  uint64_t next_send_id_ = 0;
  uint64_t next_receive_id_ = 0;
};

inline constexpr uint8_t kAllAccess = kLocalWrite | kRemoteWrite | kRemoteRead | kRemoteAtomic;

/// An engine with one program on it.
class FakeHost {
 public:
  static constexpr uint64_t kPd = 1;

  FakeHost(uint8_t host_number, const EngineSettings& settings)
      : engine(settings), number_(host_number) {}

  IpAddress address(uint8_t plane) const { return IpAddress::from_v4({10, plane, 0, number_}); }

  uint8_t planes() const { return engine.planes().size(); }

  /// Filled with random bytes.
  Buffer& add_buffer(size_t bytes, uint8_t access = kAllAccess, bool relaxed_ordering = false);

  /// Makes the buffer count as mapped.
  MemoryView& map(Buffer& buffer);

  /// A further key for the buffer as it is now, under which writes add 32-bit integers.
  uint32_t add_sum_key(const Buffer& buffer);

  /// A further key for the buffer, with relaxed ordering.
  uint32_t add_relaxed_key(const Buffer& buffer);

  /// A new QP with tag 0, or one more tag.
  Endpoint& add_qp();
  Endpoint& add_tag(QueuePair& qp, uint8_t tag);

  FakeMemory memory;
  Engine engine;

 private:
  std::deque<Buffer> buffers_;
  std::deque<MemoryView> views_;
  std::deque<Endpoint> endpoints_;
  uint8_t number_;
};

}  // namespace braid::test
