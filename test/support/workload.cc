#include "test/support/workload.h"

#include <algorithm>
#include <array>
#include <bit>

namespace braid::test {
namespace {

// The responder's memory begins with the atomics' word, the area that writes and reads contend for,
// and one of the same size that sums share. Sums have no order against writes, and need none among
// themselves.
constexpr uint64_t kContendedOffset = 64;

constexpr uint32_t kTermBytes = sizeof(uint32_t);

constexpr std::array kSized{Operation::kSend, Operation::kSendImmediate, Operation::kWrite,
                            Operation::kWriteImmediate, Operation::kRead};

std::vector<uint8_t> gather(Bytes memory, const std::vector<Extent>& extents) {
  std::vector<uint8_t> bytes;
  for (const Extent& extent : extents) {
    const Bytes piece = memory.subspan(extent.offset, extent.length);
    bytes.insert(bytes.end(), piece.begin(), piece.end());
  }
  return bytes;
}

void scatter(Bytes bytes, MutableBytes memory, const std::vector<Extent>& extents) {
  for (const Extent& extent : extents) {
    const Bytes piece = bytes.first(std::min<size_t>(extent.length, bytes.size()));
    std::ranges::copy(piece, memory.subspan(extent.offset).begin());
    bytes = bytes.subspan(piece.size());
  }
}

void add_terms(Bytes terms, uint8_t* sums) {
  for (size_t at = 0; at < terms.size(); at += kTermBytes) {
    store(sums + at, load<uint32_t>(sums + at) + load<uint32_t>(&terms[at]));
  }
}

testing::AssertionResult same_extents(Bytes actual, Bytes expected,
                                      const std::vector<Extent>& extents) {
  for (const Extent& extent : extents) {
    auto same = same_bytes(actual.subspan(extent.offset, extent.length),
                           expected.subspan(extent.offset, extent.length));
    if (!same) return same;
  }
  return testing::AssertionSuccess();
}

}  // namespace

void fill_random(MutableBytes bytes, uint64_t seed) {
  uint64_t state = seed * 0x9e3779b97f4a7c15 + 1;
  for (size_t at = 0; at < bytes.size(); at += sizeof state) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    std::memcpy(&bytes[at], &state, std::min(sizeof state, bytes.size() - at));
  }
}

testing::AssertionResult same_bytes(Bytes actual, Bytes expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return testing::AssertionSuccess();
  }
  const size_t at = std::ranges::mismatch(actual, expected).in1 - actual.begin();
  return testing::AssertionFailure() << "byte " << at << " of " << actual.size() << " is "
                                     << int{actual[at]} << ", not " << int{expected[at]};
}

Workload::Workload(uint64_t seed, const Shape& shape)
    : random_(seed),
      remote_end_(kContendedOffset + uint64_t{12} * shape.mtu),
      contended_bytes_(6 * shape.mtu) {
  std::vector<std::pair<Operation, uint32_t>> wanted;
  for (const uint32_t length : shape.required_lengths) {
    for (const Operation operation : kSized) wanted.emplace_back(operation, length);
  }
  for (size_t i = 0; i < shape.steps; ++i) {
    auto operation = static_cast<Operation>(pick(0, static_cast<int>(Operation::kCompareSwap)));
    if (operation == Operation::kReadImmediate && !shape.read_with_immediate) {
      operation = Operation::kWrite;
    }
    if (is_atomic(operation) && !shape.arithmetic) operation = Operation::kWrite;
    wanted.emplace_back(operation, is_atomic(operation) ? kAtomicBytes : pick_length(shape));
  }
  std::ranges::shuffle(wanted, random_);
  for (const auto& [operation, length] : wanted) add_step(operation, length, shape);
  steps_.back().signaled = true;
  local_end_ += 64;
  remote_end_ += 64;
}

uint32_t Workload::pick(uint32_t low, uint32_t high) { return low + random_() % (high - low + 1); }

uint32_t Workload::pick_length(const Shape& shape) {
  switch (pick(0, 3)) {
    case 0:
      return pick(0, 8);
    case 1:  // Either side of a packet boundary.
      return std::min(shape.longest, pick(1, 5) * shape.mtu + pick(0, 8) - 4);
    default:
      return std::min(shape.longest, pick(0, 1U << pick(4, std::bit_width(shape.longest))));
  }
}

std::vector<Extent> Workload::allocate(uint64_t& end, uint32_t length, uint32_t pieces) {
  std::vector<Extent> extents;
  for (; pieces > 0; --pieces) {
    const Extent extent{end + pick(1, 40), pieces == 1 ? length : pick(0, length)};
    extents.push_back(extent);
    length -= extent.length;
    end = extent.offset + extent.length;
  }
  return extents;
}

Extent Workload::shared_sum(uint32_t length) {
  const uint32_t skipped = pick(0, (contended_bytes_ - length) / kTermBytes) * kTermBytes;
  return {kContendedOffset + contended_bytes_ + skipped, length};
}

Extent Workload::own_sum(uint32_t length) {
  const Extent extent{(remote_end_ / kTermBytes + pick(2, 10)) * kTermBytes, length};
  remote_end_ = extent.offset + length;
  return extent;
}

void Workload::add_step(Operation operation, uint32_t length, const Shape& shape) {
  Step step{.operation = operation,
            .length = length,
            .signaled = pick(0, 3) != 0 || steps_.size() % 16 == 0,
            .fenced = pick(0, 30) == 0,
            .is_inline = shape.inline_data && !expects_response(operation) &&
                         length <= kMaxInlineBytes && pick(0, 1) == 0,
            .immediate = static_cast<uint32_t>(random_())};
  step.local = allocate(local_end_, length, is_atomic(operation) ? 1 : pick(1, 4));
  if (is_atomic(operation)) {
    step.contended = true;
    step.remote = {{0, kAtomicBytes}};
    step.operand = random_();
    if (operation == Operation::kCompareSwap) step.compare = counter_ + pick(0, 1);
    if (operation == Operation::kFetchAdd) counter_ += step.operand;
    if (operation == Operation::kCompareSwap && step.compare == counter_) counter_ = step.operand;
  } else if (is_send(operation)) {
    step.remote = allocate(remote_end_, length + pick(0, 1) * pick(1, 2 * shape.mtu), pick(1, 4));
  } else if (shape.arithmetic && is_write(operation) && length % kTermBytes == 0 &&
             pick(0, 2) != 0) {
    step.adds = true;
    step.contended = length <= contended_bytes_ && pick(0, 1) == 0;
    step.remote = {step.contended ? shared_sum(length) : own_sum(length)};
  } else if (shape.contention && length <= contended_bytes_ && pick(0, 1) == 0) {
    step.contended = true;
    step.remote = {{kContendedOffset + pick(0, contended_bytes_ - length), length}};
    // As on RC, only a fence keeps a write from changing what an earlier read returns.
    if (is_write(operation) && read_unfenced_) step.fenced = true;
  } else {
    step.remote = allocate(remote_end_, length, 1);
  }
  read_unfenced_ = (read_unfenced_ && !step.fenced) || (is_read(operation) && step.contended);
  receives_left_ += consumes_receive(operation) ? 1 : 0;
  steps_.push_back(std::move(step));
}

void Workload::prepare(MutableBytes local, MutableBytes remote) {
  fill_random(local, random_());
  fill_random(remote, random_());
  store(remote.data(), uint64_t{0});
  expected_local_.assign(local.begin(), local.end());
  expected_remote_.assign(remote.begin(), remote.end());
  for (const Step& step : steps_) apply(step);
}

void Workload::apply(const Step& step) {
  if (step.adds) {
    add_terms(gather(expected_local_, step.local), &expected_remote_[step.remote[0].offset]);
    return;
  }
  if (!expects_response(step.operation)) {
    scatter(gather(expected_local_, step.local), expected_remote_, step.remote);
    return;
  }
  scatter(gather(expected_remote_, step.remote), expected_local_, step.local);
  const auto found = load<uint64_t>(expected_remote_.data());
  if (step.operation == Operation::kFetchAdd) store(expected_remote_.data(), found + step.operand);
  if (step.operation == Operation::kCompareSwap && found == step.compare) {
    store(expected_remote_.data(), step.operand);
  }
}

testing::AssertionResult Workload::on_send_completion(const Completion& completion, Bytes local) {
  for (; next_send_ < steps_.size(); ++next_send_) {
    const Step& step = steps_[next_send_];
    if (completion.status != Status::kSuccess) break;
    if (auto same = same_extents(local, expected_local_, step.local); !same) {
      return same << " in the local buffer of step " << next_send_;
    }
    if (!step.signaled) continue;
    if (completion.id != next_send_ || completion.length != step.length) break;
    ++next_send_;
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "step " << next_send_ << " was due, but step " << completion.id << " completed with "
         << completion.length << " bytes and status: " << describe(completion.status);
}

testing::AssertionResult Workload::on_receive_completion(const Completion& completion,
                                                         Bytes remote) {
  for (; next_receive_ < steps_.size(); ++next_receive_) {
    const Step& step = steps_[next_receive_];
    if (completion.status != Status::kSuccess) break;
    if (auto placed = check_placed(next_receive_, next_receive_ + 1, remote); !placed)
      return placed;
    if (!consumes_receive(step.operation)) continue;
    if (completion.id != next_receive_ || completion.operation != step.operation ||
        completion.length != step.length ||
        (step.operation != Operation::kSend && completion.immediate != step.immediate)) {
      break;
    }
    ++next_receive_;
    --receives_left_;
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "the receive of step " << next_receive_ << " was due, but that of step "
         << completion.id << " completed with " << completion.length << " bytes, immediate "
         << completion.immediate << " and status: " << describe(completion.status);
}

testing::AssertionResult Workload::check_placed(size_t first, size_t end, Bytes remote) const {
  for (size_t at = first; at < end; ++at) {
    if (steps_[at].contended) continue;
    if (auto same = same_extents(remote, expected_remote_, steps_[at].remote); !same) {
      return same << " in the remote buffer of step " << at;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Workload::check_memory(Bytes local, Bytes remote) const {
  if (auto same = same_bytes(local, expected_local_); !same) return same << " at the requester";
  if (auto same = same_bytes(remote, expected_remote_); !same) return same << " at the responder";
  return testing::AssertionSuccess();
}

}  // namespace braid::test
