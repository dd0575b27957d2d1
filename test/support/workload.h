#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "transport/work/work.h"

namespace braid::test {

/// A range of the requester's or the responder's memory.
struct Extent {
  uint64_t offset = 0;
  uint32_t length = 0;
};

/// One work request of a Workload.
struct Step {
  Operation operation = Operation::kSend;
  uint32_t length = 0;
  bool signaled = true;
  bool fenced = false;
  bool is_inline = false;
  bool adds = false;       // A write to the key that sums 32-bit integers.
  bool contended = false;  // Its remote bytes are shared with other steps.
  uint32_t immediate = 0;
  uint64_t operand = 0;
  uint64_t compare = 0;
  std::vector<Extent> local;
  std::vector<Extent> remote;  // For a send, the receive's scatter list; otherwise one extent.
};

/// Random work for one direction of a QP, and what an in-order RC connection would make of it. All
/// buffers have guard bytes between them, and the model covers both memories whole.
class Workload {
 public:
  struct Shape {
    uint32_t mtu = 1024;
    size_t steps = 100;
    uint32_t longest = 64 * 1024;
    std::vector<uint32_t> required_lengths;  // Each is used with every operation that has a length.
    bool read_with_immediate = false;
    bool contention = true;  // Whether writes and reads may share their remote bytes.
    bool arithmetic = true;  // Whether there are atomics and sums.
    bool inline_data = true;
  };

  Workload(uint64_t seed, const Shape& shape);

  const std::vector<Step>& steps() const { return steps_; }
  size_t local_bytes() const { return local_end_; }
  size_t remote_bytes() const { return remote_end_; }

  /// Fills both memories with random bytes, and runs the model.
  void prepare(MutableBytes local, MutableBytes remote);

  /// Each takes the completions of one queue in the order that they came. A receive completion must
  /// find its own data, and that of every earlier step, in memory.
  testing::AssertionResult on_send_completion(const Completion& completion, Bytes local);
  testing::AssertionResult on_receive_completion(const Completion& completion, Bytes remote);

  /// Whether the remote bytes of the steps from `first` up to `end` are as they finally should be,
  /// leaving out those that steps contend for.
  testing::AssertionResult check_placed(size_t first, size_t end, Bytes remote) const;

  bool finished() const { return next_send_ == steps_.size() && receives_left_ == 0; }
  testing::AssertionResult check_memory(Bytes local, Bytes remote) const;

 private:
  uint32_t pick(uint32_t low, uint32_t high);
  uint32_t pick_length(const Shape& shape);
  std::vector<Extent> allocate(uint64_t& end, uint32_t length, uint32_t pieces);
  Extent shared_sum(uint32_t length);
  Extent own_sum(uint32_t length);
  void add_step(Operation operation, uint32_t length, const Shape& shape);
  void apply(const Step& step);

  std::mt19937_64 random_;
  std::vector<Step> steps_;
  uint64_t local_end_ = 0;
  uint64_t remote_end_;
  uint32_t contended_bytes_;
  uint64_t counter_ = 0;  // What the atomics' word holds after the steps so far.
  bool read_unfenced_ = false;
  std::vector<uint8_t> expected_local_;
  std::vector<uint8_t> expected_remote_;
  size_t next_send_ = 0;
  size_t next_receive_ = 0;
  size_t receives_left_ = 0;
};

void fill_random(MutableBytes bytes, uint64_t seed);

/// Names the first byte that differs.
testing::AssertionResult same_bytes(Bytes actual, Bytes expected);

}  // namespace braid::test
