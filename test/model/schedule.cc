#include "test/model/schedule.h"

#include <initializer_list>
#include <random>

namespace braid::test {
namespace {

// It takes raw numbers from the generator, which are the same in every standard library.
class Planner {
 public:
  Planner(uint64_t seed, Length length) : random_(seed), long_(length == Length::kLong) {
    choose_options(seed);
    if (!long_ && one_in(5)) choose_mismatch();
    // Swift takes a mover's delay for a queue, and would then be too slow to finish in time.
    const bool swift =
        schedule.options.profile.name == "swift" || schedule.profile_of_b.name == "swift";
    slowest_copy_ = one_in(4) ? 0us : swift ? 1us : 40us;
    for (int left = long_ ? 1 : one_of({1, 1, 1, 2, 3}); left > 0; --left) add_qp();
    for (int left = long_ ? 0 : one_of({1, 2, 3, 5}); left > 0; --left) add_spell();
    if (slowest_copy_ > 0ns && schedule.mismatch == Mismatch::kNone && one_in(8)) add_long_stall();
    if (long_ || one_in(4)) schedule.spells.push_back({.faults = faults()});
  }

  Schedule schedule;

 private:
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  bool one_in(uint64_t count) { return random_() % count == 0; }
  Nanos up_to(Nanos limit) { return Nanos(random_() % limit.count()); }

  void choose_options(uint64_t seed) {
    TestBed::Options& options = schedule.options;
    options.seed = seed;
    options.mtu = 256U << (long_ || one_in(16) ? random_() % 6 : one_of({0U, 0U, 1U, 2U}));
    options.planes = one_of({1, 1, 2, 4});
    options.poll_interval = one_of({0us, 3us});
    // The MSN, the CSN and the 32-bit timestamp all wrap early in the run.
    const uint32_t first_csn = 0xffff - random_() % 10;
    options.psn = first_csn << 16 | (0xffff - random_() % 20);
    options.start = Nanos(uint64_t{1} << 32) - up_to(100us);
    options.verified = false;
    options.batch_buffers = long_ ? one_of({64U, 512U}) : one_of({1U, 8U, 32U, 512U});
    options.limits = {.timeout = 1s, .max_reads = one_of({1U, 4U, 255U})};
    options.profile = profile();

    // The ends need not agree on any of these.
    schedule.max_reads_of_b = one_of({1U, 4U, 255U});
    schedule.profile_of_b = one_in(2) ? profile() : options.profile;
    if (one_in(8)) options.planes_of_b = 1 + random_() % options.planes;
  }

  Profile profile() {
    Profile profile =
        *builtin_profile(one_of({"default", "default", "default", "baseline", "baseline", "latency",
                                 "latency", "fixed-window", "swift"}),
                         kIdealHost);
    profile.tx_flows = one_of({1U, 3U, 16U, 256U});
    profile.rx_flows = one_of({2U, 256U, 256U, 256U});
    profile.rto_packets = one_of({1U, 4U, 1000U});
    profile.initial_qwnd = one_of({2U, 16U, 128U, 128U});
    if (one_in(4)) profile.sack = one_of({SackMode::kDelayed, SackMode::kOff});
    profile.send_last = !one_in(4);
    return profile;
  }

  void choose_mismatch() {
    using enum Mismatch;
    TestBed::Options& options = schedule.options;
    schedule.mismatch = one_of({kMtu, kMtu, kMtu, kMtu, kPsn, kPsn, kPsn, kEncapsulation});
    options.limits.timeout = 10ms;
    if (schedule.mismatch == kMtu) {
      options.mtu_of_b = std::min(options.mtu << one_of({1, 2}), wire::kMaxMtu);
      if (one_in(2)) std::swap(options.mtu, *options.mtu_of_b);
    } else if (schedule.mismatch == kPsn) {
      // The MSN, the CSN or both, by a little or by more than the receiver can track.
      const uint32_t error = one_of({1U, 1U, 2U, 3000U}) * one_of({1U, 1U << 16, 0x10001U});
      options.psn_of_b = one_in(2) ? options.psn + error : options.psn - error;
    }
  }

  void add_qp() {
    QpPlan& qp = schedule.qps.emplace_back();
    if (one_in(6)) qp.connects_after[random_() % 2] = up_to(3ms);
    for (std::array<Nanos, 2>& times : qp.copy_times) {
      for (Nanos& time : times)
        time = std::min<Nanos>(one_of({0us, 1us, 10us, 40us}), slowest_copy_);
    }
    const int tags = one_of({1, 1, 1, 3});
    for (int index = 0; index < tags; ++index) {
      TagPlan& tag = qp.tags.emplace_back(TagPlan{static_cast<uint8_t>(50 * index)});
      const size_t host = random_() % 2;
      StreamPlan& first = tag.from[host].emplace(stream());
      if (one_in(3)) {
        first.ends_in_error = !first.may_fail && one_in(2);
      } else {
        tag.from[1 - host] = stream();
      }
      if (!first.may_fail && !first.ends_in_error && one_in(5)) fail_a_copy(tag, first);
    }
  }

  void fail_a_copy(TagPlan& tag, StreamPlan& culprit) {
    culprit.failing_copy = 1 + random_() % (8 * culprit.shape.steps);
    for (std::optional<StreamPlan>& plan : tag.from) {
      if (!plan) continue;
      plan->may_fail = true;
      plan->shape.contention = false;
    }
  }

  StreamPlan stream() {
    const uint32_t mtu = schedule.options.mtu;
    StreamPlan plan{
        .seed = random_(),
        .shape = {.mtu = mtu,
                  .steps = long_ ? 120 : one_of({3U, 12U, 24U, 40U}),
                  .longest = mtu * (long_ ? one_of({8U, 40U, 300U}) : one_of({1U, 6U, 16U})),
                  .read_with_immediate = true},
        .depth = one_of({17U, 200U}),
        .other_mover = one_in(3),
        .relaxed = one_in(5),
        .shared_receives = one_in(4),
        .late_receives = one_in(3),
        .may_fail = schedule.mismatch != Mismatch::kNone};
    // A write that fails may leave anything in its own range.
    plan.shape.contention = !plan.relaxed && !plan.may_fail;
    // Such a message tracks its packets differently.
    if (mtu == wire::kMinMtu && one_in(100)) {
      plan.shape.required_lengths = {PosnSet::kInlinePackets * mtu + one_of({0U, 1U})};
    }
    return plan;
  }

  Faults faults() {
    return {.loss = one_of({0.0, 0.01, 0.1, 0.1, 0.25}),
            .reorder = one_of({0.0, 0.05, 0.5}),
            .duplicate = one_of({0.0, 0.05}),
            .corrupt = one_of({0.0, 0.02}),
            .mark = one_of({0.0, 0.0, 0.1})};
  }

  void add_spell() {
    using enum Spell::Outage;
    Spell spell{
        .lasts = up_to(one_of({10us, 50us, 300us, 5000us})),
        .faults = faults(),
        .stall = one_in(6) ? up_to(one_of({50us, 2000us})) : 0ns,
        .outage = one_of({kNone, kNone, kNone, kNone, kOneWay, kBothWays, kLinkDown, kDrained}),
        .host = one_of({0, 1}),
        .plane = static_cast<uint8_t>(random_() % schedule.options.planes),
        .mover_stalls = slowest_copy_ > 0ns && one_in(4)};
    if (one_in(8)) spell.faults.loss = one_of({0.5, 0.9, 1.0});
    if (one_in(8)) spell.faults.duplicate = spell.faults.mark = 0.8;
    schedule.spells.push_back(spell);
  }

  // The stall outlasts the QPs' timeout, which is cut to keep the trial short.
  void add_long_stall() {
    schedule.options.limits.timeout = 25ms;
    schedule.spells.push_back(
        {.lasts = 500ms, .faults = faults(), .host = one_of({0, 1}), .mover_stalls = true});
  }

  std::mt19937_64 random_;
  const bool long_;
  Nanos slowest_copy_{};
};

}  // namespace

Schedule random_schedule(uint64_t seed, Length length) { return Planner(seed, length).schedule; }

}  // namespace braid::test
