#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "transport/datapath.h"

namespace braid::test {

/// Moves this process's own memory, which stands in for a program's.
class FakeMover final : public Mover {
 public:
  explicit FakeMover(const Nanos& now) : now_(now) {}

  void start(std::span<const Copy> copies) override;
  Progress poll() override;

  /// When the next copy will be made.
  Nanos next_due() const { return queued_.empty() ? kNever : queued_.front().due; }

  std::function<Nanos()> delay;                  // Of each copy. None, if it is empty.
  bool stalled = false;                          // Meanwhile it makes no copy.
  Bytes unmapped;                                // A copy that touches this fails.
  std::function<bool(const Copy&)> fails;        // So does one that this picks.
  std::function<void(const Copy&)> after_store;  // What a spinning reader could see.
  size_t calls = 0;                              // To `start`.

 private:
  struct Queued {
    const Copy* copy;
    Nanos due;
  };

  bool make(const Copy& copy) const;

  const Nanos& now_;
  std::deque<Queued> queued_;
};

/// One program on a FakeHost, with two kinds of memory.
struct FakeClient {
  FakeClient(BatchPool& pool, const Nanos& now)
      : batches(pool), movers{FakeMover(now), FakeMover(now)} {}

  BatchQueue batches;
  std::array<FakeMover, 2> movers;
};

/// A packet in a buffer of its own, as a port has it.
struct Frame {
  Envelope envelope;
  std::vector<uint8_t> bytes;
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

/// A datapath, the buffers of its ports, and its clients.
class FakeHost {
 public:
  static constexpr uint64_t kPd = 1;
  static constexpr uint8_t kStale = 0xa5;  // What transmit buffers hold before they are filled.

  FakeHost(uint8_t host_number, EngineSettings settings);
  FakeHost(const FakeHost&) = delete;
  FakeHost& operator=(const FakeHost&) = delete;
  ~FakeHost();

  void set_time(Nanos now);
  void receive(uint8_t plane, std::vector<Frame> frames);

  /// Plans up to `most` packets, and returns as many of those whose batches have retired.
  std::vector<Frame> transmit(uint8_t plane, size_t most);
  bool has_output(uint8_t plane) {
    return engine.has_output(plane) || !datapath.outgoing(plane).empty();
  }

  /// The ports' buffers that the datapath has taken and not given back.
  size_t buffers_lent() const { return buffers_lent_; }

  /// Lets the movers work. Returns whether a batch has retired.
  bool poll();

  /// Of the engine's timers and the movers' copies.
  Nanos next_deadline();

  /// Lets every mover catch up at once, so that QPs can be reset.
  void finish_batches();

  /// Buffers, and QPs, that are added from now on are a new client's.
  FakeClient& add_client() { return clients.emplace_back(engine.batch_pool(), now_); }

  IpAddress address(uint8_t plane) const { return IpAddress::from_v4({10, plane, 0, number_}); }

  uint8_t planes() const { return engine.planes().size(); }

  /// Filled with random bytes.
  Buffer& add_buffer(size_t bytes, uint8_t access = kAllAccess, bool relaxed_ordering = false);

  /// Registers the buffer again, with another mover.
  void set_mover(const Buffer& buffer, Mover& mover);

  /// A further key for the buffer as it is now, under which writes add 32-bit integers.
  uint32_t add_sum_key(const Buffer& buffer);

  /// A further key for the buffer, with relaxed ordering.
  uint32_t add_relaxed_key(const Buffer& buffer);

  /// A new QP with tag 0, or one more tag.
  Endpoint& add_qp();
  Endpoint& add_tag(QueuePair& qp, uint8_t tag);

  std::deque<FakeClient> clients;  // They outlast the engine's QPs.
  Datapath datapath;
  Engine& engine = datapath.engine();
  FakeMover& memory = add_client().movers[0];

 private:
  Mr mr_of(const Buffer& buffer) {
    return *engine.mrs().find(buffer.key, kPd, buffer.address(), 0, kLocalRead);
  }
  void free_spent();

  Nanos now_{};
  std::deque<Buffer> buffers_;
  std::deque<Endpoint> endpoints_;
  std::vector<Datagram> empty_;  // Transmit buffers.
  size_t buffers_lent_ = 0;
  uint8_t number_;
};

}  // namespace braid::test
