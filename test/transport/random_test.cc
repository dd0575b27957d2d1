// Random work in both directions through random faults, compared with an in-order model of RC.

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "test/support/test_bed.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

std::vector<Segment> segments_of(const std::vector<Extent>& extents, const Buffer& buffer) {
  std::vector<Segment> segments;
  segments.reserve(extents.size());
  for (const Extent& extent : extents)
    segments.push_back(buffer.segment(extent.offset, extent.length));
  return segments;
}

/// Drives one Workload from one endpoint to another.
class Stream {
 public:
  Stream(uint64_t seed, const Workload::Shape& shape, FakeHost& from, Endpoint& requester,
         FakeHost& to, Endpoint& responder)
      : workload_(seed, shape),
        requester_(requester),
        responder_(responder),
        local_(from.add_buffer(workload_.local_bytes())),
        remote_(to.add_buffer(workload_.remote_bytes())) {
    workload_.prepare(local_.bytes, remote_.bytes);
    if (seed % 3 == 0) {
      from.map(local_);
      to.map(remote_);
    }
    requester.on_send = [this](const Completion& completion) {
      ASSERT_TRUE(workload_.on_send_completion(completion, local_.bytes));
      retired_ += completion.requests;
      ASSERT_EQ(retired_, completion.id + 1);
    };
    responder.on_receive = [this](const Completion& completion) {
      ASSERT_TRUE(workload_.on_receive_completion(completion, remote_.bytes));
    };
  }

  void post_sends(size_t depth) {
    for (; sent_ < workload_.steps().size() && sent_ < retired_ + depth; ++sent_) {
      const Step& step = workload_.steps()[sent_];
      const std::vector<Segment> segments = segments_of(step.local, local_);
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
          .rkey = remote_.key,
          .remote_address = remote_.address(step.remote[0].offset),
          .operand = step.operand,
          .compare = step.compare,
          .segments = step.is_inline ? std::span<const Segment>() : segments,
          .inline_data = inline_data,
      });
    }
  }

  void post_receives(size_t count) {
    for (; received_ < workload_.steps().size() && count > 0; ++received_) {
      const Step& step = workload_.steps()[received_];
      if (!consumes_receive(step.operation)) continue;
      const std::vector<Segment> segments =
          is_send(step.operation) ? segments_of(step.remote, remote_) : std::vector<Segment>();
      responder_.tag->post(ReceiveRequest{received_, segments});
      --count;
    }
  }

  bool finished() const { return workload_.finished(); }
  testing::AssertionResult check() const {
    return workload_.check_memory(local_.bytes, remote_.bytes);
  }

 private:
  Workload workload_;
  Endpoint& requester_;
  Endpoint& responder_;
  Buffer& local_;
  Buffer& remote_;
  size_t sent_ = 0;
  size_t retired_ = 0;
  size_t received_ = 0;
};

struct Schedule {
  TestBed::Options options;
  Faults faults;
  Workload::Shape shape;
  uint8_t tags = 1;
  size_t depth = 64;
  bool late_receives = false;
};

class RandomTest : public testing::Test {
 protected:
  void run(const Schedule& schedule) {
    bed_ = std::make_unique<TestBed>(schedule.options);
    TestBed& bed = *bed_;
    bed.faults = schedule.faults;
    Endpoint& on_a = bed.a.add_qp();
    Endpoint& on_b = bed.b.add_qp();
    std::deque<Stream> streams;
    for (uint8_t tag = 0; tag < schedule.tags; ++tag) {
      Endpoint& a = tag == 0 ? on_a : bed.a.add_tag(*on_a.qp, tag * 50);
      Endpoint& b = tag == 0 ? on_b : bed.b.add_tag(*on_b.qp, tag * 50);
      const uint64_t seed = schedule.options.seed * 16 + uint64_t{2} * tag;
      streams.emplace_back(seed, schedule.shape, bed.a, a, bed.b, b);
      streams.emplace_back(seed + 1, schedule.shape, bed.b, b, bed.a, a);
    }
    bed.connect(on_a, on_b);

    Nanos next_receives = bed.now;
    const auto finished = [&] {
      for (Stream& stream : streams) stream.post_sends(schedule.depth);
      if (bed.now >= next_receives) {
        for (Stream& stream : streams) stream.post_receives(schedule.late_receives ? 3 : 4096);
        next_receives = bed.now + 50us;
      }
      return HasFailure() || std::ranges::all_of(streams, &Stream::finished);
    };
    ASSERT_TRUE(bed.run_until(finished, 100s));
    bed.run_for(20ms);  // Late duplicates must change nothing.
    for (const Stream& stream : streams) ASSERT_TRUE(stream.check());
    for (FakeHost* host : {&bed.a, &bed.b}) {
      EXPECT_EQ(host->engine.counters().queue_failures, 0);
      EXPECT_EQ(host->engine.counters().rx_acks_unsent_fsn, 0);
      EXPECT_EQ(host->engine.counters().rx_acks_unsent_msn, 0);
      EXPECT_EQ(host->engine.messages_in_use(), 0);
    }
  }

  const Counters& counters() const { return bed_->a.engine.counters(); }

 private:
  std::unique_ptr<TestBed> bed_;
};

Schedule random_schedule(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto one_of = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  Schedule schedule;
  TestBed::Options& options = schedule.options;
  options.seed = seed;
  options.mtu = 256U << random() % 6;
  options.planes = one_of({1, 1, 2, 4});
  options.poll_interval = one_of({0us, 3us});
  // The MSN, the CSN and the 32-bit timestamp all wrap early in the run.
  options.psn = (0xffff - random() % 20) << 16 | (0xffff - random() % 40);
  options.start = Nanos(uint64_t{1} << 32) - Nanos(random() % 100'000);
  options.limits = {.timeout = 1s, .max_reads = one_of({1U, 4U, 128U})};
  options.profile = *builtin_profile(one_of({"default", "default", "baseline"}), kIdealHost);
  options.profile.tx_flows = one_of({1U, 3U, 16U, 256U});
  options.profile.rx_flows = one_of({2U, 256U, 256U, 256U});
  options.profile.rto_packets = one_of({1U, 4U, 1000U});
  if (random() % 4 == 0) options.profile.sack = one_of({SackMode::kDelayed, SackMode::kOff});

  schedule.faults = {.loss = one_of({0.0, 0.01, 0.1, 0.1, 0.25}),
                     .reorder = one_of({0.0, 0.05, 0.5}),
                     .duplicate = one_of({0.0, 0.05}),
                     .corrupt = one_of({0.0, 0.02}),
                     .mark = one_of({0.0, 0.0, 0.1})};
  schedule.shape = {.mtu = options.mtu,
                    .steps = 120,
                    .longest = one_of({8U, 40U, 300U}) * options.mtu,
                    .read_with_immediate = true};
  schedule.tags = one_of({1, 1, 3});
  schedule.depth = one_of({17U, 200U});
  schedule.late_receives = random() % 3 == 0;
  return schedule;
}

// BRAID_SEEDS=FIRST:COUNT replays a failure, or runs more.
TEST_F(RandomTest, MatchesTheModelUnderEveryFaultSchedule) {
  uint64_t first = 1;
  uint64_t count = 400;
  if (const char* range = std::getenv("BRAID_SEEDS")) {
    char* colon = nullptr;
    first = std::strtoull(range, &colon, 10);
    count = *colon == ':' ? std::strtoull(colon + 1, nullptr, 10) : 1;
  }
  for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "BRAID_SEEDS=" << seed);
    run(random_schedule(seed));
  }
}

TEST_F(RandomTest, FsnWrapsOnEveryFlow) {
  for (const char* profile : {"default", "baseline"}) {
    Schedule schedule;
    schedule.options.mtu = 256;
    schedule.options.profile = *builtin_profile(profile, kIdealHost);
    schedule.options.profile.tx_flows = 2;
    schedule.faults = {.loss = 0.1, .reorder = 0.05, .duplicate = 0.05, .corrupt = 0.01};
    schedule.shape = {.mtu = 256, .steps = 50, .required_lengths = {16 << 20}};
    run(schedule);
    EXPECT_GT(counters().tx_data_packets - counters().tx_retransmits, 4 * 65536);
  }
}

TEST_F(RandomTest, MsnAndCsnGoRoundTheirWholeSpace) {
  Schedule schedule;
  schedule.faults = {.loss = 0.1, .reorder = 0.05, .duplicate = 0.05};
  schedule.shape = {.steps = 200'000, .longest = 64};
  schedule.depth = 3000;
  run(schedule);
  EXPECT_GT(counters().rx_needed_retransmits, 10'000);
}

}  // namespace
}  // namespace braid::test
