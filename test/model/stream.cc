#include "test/model/stream.h"

#include <algorithm>
#include <array>

namespace braid::test {
namespace {

constexpr size_t kLateReceivesAtOnce = 3;
constexpr uint32_t kScrapBytes = 16;

// RC shows successes, then one error, and then flushes.
constexpr std::array kBadEnding{Status::kRemoteAccess, Status::kFlushed, Status::kFlushed};

std::vector<Sge> sges_of(const std::vector<Extent>& extents, const Buffer& buffer) {
  std::vector<Sge> sges;
  sges.reserve(extents.size());
  for (const Extent& extent : extents) {
    sges.push_back(buffer.sge(extent.offset, extent.length));
  }
  return sges;
}

}  // namespace

EngineStream::EngineStream(const StreamPlan& plan, End from, End to, std::string& complaint)
    : plan_(plan),
      complaint_(complaint),
      workload_(plan.seed, plan.shape),
      requester_(from.endpoint),
      responder_(to.endpoint),
      local_(from.host.add_buffer(workload_.local_bytes(), kLocalWrite)),
      remote_(to.host.add_buffer(workload_.remote_bytes(), kAllAccess, plan.relaxed)),
      scrap_(to.host.add_buffer(kScrapBytes)) {
  workload_.prepare(local_.bytes, remote_.bytes);
  if (plan.other_mover) {
    from.host.set_mover(local_, from.host.clients.back().movers[1]);
    to.host.set_mover(remote_, to.host.clients.back().movers[1]);
  }
  sum_key_ = to.host.add_sum_key(remote_);
  if (plan.shared_receives) {
    Listener& listener = *this;
    responder_.tag->draw_from(
        &shared_.emplace(to.host.engine.receive_pool(), FakeHost::kPd, listener));
  }
  for (size_t index = 0; index < workload_.steps().size(); ++index) {
    const Step& step = workload_.steps()[index];
    if (!is_write(step.operation) || step.adds || step.contended || step.length == 0) continue;
    write_ending_at_[remote_.address(step.remote[0].offset + step.length)] = index;
  }
  requester_.on_send = [this](const Completion& completion) { on_send(completion); };
  responder_.on_receive = [this](const Completion& completion) {
    const Step& step = workload_.steps().at(completion.id);
    if (is_send(step.operation)) give_back(step.remote, remote_);
    if (is_excused(completion, receive_failed_)) return;
    require(workload_.on_receive_completion(completion, remote_.bytes), "at a receive completion");
  };
}

void EngineStream::post_sends() {
  const std::vector<Step>& steps = workload_.steps();
  if (requester_.qp->sender() == nullptr) return;
  for (; sent_ < steps.size() && sent_ < retired_ + plan_.depth; ++sent_) post_step(steps[sent_]);
  if (sent_ == steps.size() && plan_.ends_in_error) post_bad_ending();
}

void EngineStream::post_step(const Step& step) {
  const std::vector<Sge> sges = sges_of(step.local, local_);
  std::vector<uint8_t> inline_data;
  for (const Extent& extent : step.is_inline ? step.local : std::vector<Extent>()) {
    const Bytes piece = Bytes(local_.bytes).subspan(extent.offset, extent.length);
    inline_data.insert(inline_data.end(), piece.begin(), piece.end());
  }
  requester_.tag->post(SendRequest{
      .id = sent_,
      .operation = step.operation,
      .signaled = step.signaled,
      .fenced = step.fenced,
      .is_inline = step.is_inline,
      .immediate = step.immediate,
      .rkey = step.adds ? sum_key_ : remote_.key,
      .remote_address = remote_.address(step.remote[0].offset),
      .operand = step.operand,
      .compare = step.compare,
      .sges = step.is_inline ? std::span<const Sge>() : sges,
      .inline_data = inline_data,
  });
}

// The first write ends one byte beyond the region, and must leave all of it alone.
void EngineStream::post_bad_ending() {
  const Sge source = local_.sge(0, kScrapBytes);
  for (const Status status : kBadEnding) {
    const Sge target = status == Status::kFlushed
                           ? scrap_.whole()
                           : remote_.sge(remote_.bytes.size() - kScrapBytes + 1, kScrapBytes);
    requester_.tag->post(SendRequest{.id = sent_++,
                                     .operation = Operation::kWrite,
                                     .rkey = target.key,
                                     .remote_address = target.address,
                                     .sges = {&source, 1}});
  }
}

bool EngineStream::post_receives() {
  const std::vector<Step>& steps = workload_.steps();
  size_t left = plan_.late_receives ? kLateReceivesAtOnce : 4 * kMessageWindow;
  for (; received_ < steps.size() && left > 0; ++received_) {
    const Step& step = steps[received_];
    if (!consumes_receive(step.operation)) continue;
    const std::vector<Sge> sges =
        is_send(step.operation) ? sges_of(step.remote, remote_) : std::vector<Sge>();
    const ReceiveRequest request{received_, sges};
    shared_ ? shared_->post(request) : responder_.tag->post(request);
    --left;
  }
  return received_ < steps.size();
}

void EngineStream::on_send(const Completion& completion) {
  const size_t steps = workload_.steps().size();
  for (size_t step = retired_; step < std::min<size_t>(completion.id + 1, steps); ++step) {
    give_back(workload_.steps()[step].local, local_);
  }
  if (is_excused(completion, send_failed_)) {
    // What a failed request leaves behind is undefined.
  } else if (retired_ >= steps) {
    on_bad_ending(completion);
  } else {
    require(workload_.on_send_completion(completion, local_.bytes), "at a send completion");
    require_placed_before(std::min<size_t>(completion.id + 1, steps), "at a send completion");
  }
  retired_ += completion.requests;
  if (retired_ != completion.id + 1) {
    require(testing::AssertionFailure()
                << retired_ << " requests retired by step " << completion.id,
            "at a send completion");
  }
}

bool EngineStream::is_excused(const Completion& completion, bool& queue_failed) {
  const bool failed = completion.status != Status::kSuccess;
  require(testing::AssertionResult(failed || !queue_failed) << "a success", "after an error");
  return queue_failed |= failed && plan_.may_fail;
}

void EngineStream::on_bad_ending(const Completion& completion) {
  const size_t index = retired_ - workload_.steps().size();
  if (plan_.ends_in_error && index < kBadEnding.size() && completion.status == kBadEnding[index]) {
    return;
  }
  require(testing::AssertionFailure()
              << "completion " << index << " has the status: " << describe(completion.status),
          "after the last good request");
}

void EngineStream::give_back(const std::vector<Extent>& extents, const Buffer& buffer) {
  for (const Extent& extent : extents) {
    const uint64_t start = buffer.address(extent.offset);
    // The writes of a bad ending all load the first bytes again.
    const bool reused = plan_.ends_in_error && extent.offset < kScrapBytes;
    if (extent.length > 0 && !reused) given_back_[start + extent.length] = start;
  }
}

bool EngineStream::on_copy(const Copy& copy) {
  const auto holds_copy = [&](const Buffer& buffer) {
    return copy.address - buffer.address() < buffer.bytes.size();
  };
  if (!holds_copy(local_) && !holds_copy(remote_)) return false;
  const auto next = given_back_.upper_bound(copy.address);
  if (next != given_back_.end() && next->second < copy.address + copy.length) {
    require(testing::AssertionFailure() << "a copy used its buffer", "after a completion");
  }
  return ++copies_ == plan_.failing_copy;
}

void EngineStream::on_store(const Copy& copy) {
  const auto found = write_ending_at_.find(copy.address + copy.length);
  if (found == write_ending_at_.end()) return;
  const size_t step = found->second;
  const char* when = "when the last byte of a write appeared";
  if (plan_.relaxed) {
    require(workload_.check_placed(step, step + 1, remote_.bytes), when);
  } else {
    require_placed_before(step + 1, when);
  }
}

void EngineStream::require_placed_before(size_t end, const char* when) {
  require(workload_.check_placed(placed_, end, remote_.bytes), when);
  placed_ = std::max(placed_, end);
}

bool EngineStream::finished() const {
  if (has_failed()) return retired_ == workload_.steps().size();
  if (!workload_.finished()) return false;
  return !plan_.ends_in_error ||
         (retired_ == workload_.steps().size() + kBadEnding.size() && responder_.tag->failed());
}

bool EngineStream::has_failed() const {
  return plan_.may_fail && (requester_.tag->failed() || responder_.tag->failed());
}

void EngineStream::end_if_failed() {
  if (!has_failed()) return;
  requester_.tag->fail_soon({});
  responder_.tag->fail_soon({});
}

void EngineStream::check_memory() {
  if (has_failed()) return;
  require(workload_.check_memory(local_.bytes, remote_.bytes), "at the end");
}

void EngineStream::require(const testing::AssertionResult& result, const char* when) {
  if (result || !complaint_.empty()) return;
  complaint_ =
      (testing::Message() << when << ", on tag " << int{requester_.tag->number()} << " of QP "
                          << std::hex << requester_.qp->number() << ": " << result.message())
          .GetString();
}

}  // namespace braid::test
