// Random work through the shim and real daemons, against an in-order model of RC. A wrong byte, a
// wrong or failed completion, and a QP that completes nothing for kPatience all throw.
#pragma once

#include <deque>
#include <optional>

#include "drivers/os/system.h"
#include "test/support/gpu.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {

/// The two kinds on a GPU need GpuMemoryAllowed.
enum class MemoryKind {
  kOrdinary,
  kShareable,
  kGpu,        // From cuMemAlloc, on the stand-in's first GPU.
  kGpuPieces,  // From cuMemMap, on its second.
};

/// Registered memory of any kind, zero at first.
class Region {
 public:
  Region(const Hca& hca, size_t size, MemoryKind kind);
  ~Region() { mr.reset(); }

  uint64_t address(size_t offset = 0) const { return address_ + offset; }
  ibv_sge piece(size_t offset, uint32_t length) const {
    return {address(offset), length, mr->lkey};
  }

  MutableBytes bytes;  // Where the test can reach what it holds.
  Handle<ibv_mr> mr{nullptr, ibv_dereg_mr};

 private:
  std::vector<uint8_t> ordinary_;
  std::optional<SharedMemory> shareable_;
  std::optional<GpuBuffer> on_gpu_;
  uint64_t address_ = 0;
};

/// Of the two ends of a Stream.
struct MemoryKinds {
  MemoryKind requester = MemoryKind::kOrdinary;
  MemoryKind responder = MemoryKind::kOrdinary;
};

/// Drives one Workload from one QP to another, keeping both queues as full as they go.
class Stream {
 public:
  /// It leaves out the work that those kinds of memory cannot do.
  Stream(uint64_t seed, const Workload::Shape& shape, RcQp& requester, RcQp& responder,
         MemoryKinds kinds = {});

  /// Returns whether it has finished, and both memories have then been checked whole.
  bool advance();

  const Workload& workload() const { return workload_; }
  Nanos longest_silence() const { return longest_silence_; }

 private:
  int post_send(const Step& step);
  int post_receive(const Step& step);
  bool poll(const RcQp& qp, ibv_cq* cq, ibv_wc& completion);
  void on_send(const ibv_wc& completion);
  void on_receive(const ibv_wc& completion);

  Workload workload_;
  RcQp& requester_;
  RcQp& responder_;
  Region local_;
  Region remote_;
  uint32_t sum_key_ = 0;  // For `remote_`.
  size_t sent_ = 0;
  size_t received_ = 0;
  Nanos heard_at_;
  Nanos longest_silence_{};
};

/// Connected pairs of QPs, which carry a Stream each way as often as they are asked to.
class Traffic {
 public:
  struct Totals {
    void add(const Totals& more);

    uint64_t requests = 0;
    uint64_t bytes = 0;
    Nanos longest_silence{};
  };

  Traffic(const Hca& a, const Hca& b, size_t pairs, const LinkOptions& options = {});

  /// Returns when all has arrived. `longest` is that of a message.
  void run(uint64_t seed, size_t steps, uint32_t longest, MemoryKinds kinds = {});

  Totals totals;

 private:
  std::deque<RcQp> qps_;  // Each is followed by its peer.
  uint32_t mtu_;
};

}  // namespace braid::test
