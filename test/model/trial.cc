#include "test/model/trial.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>

#include "test/model/stream.h"

namespace braid::test {
namespace {

// How often the programs look whether they have receives to post or QPs to connect.
constexpr Nanos kChoreInterval = 50us;

// More steps than this at one instant are a loop.
constexpr uint32_t kMaxStepsAtOnce = 100'000;

class Trial {
 public:
  explicit Trial(const Schedule& schedule) : schedule_(schedule), bed_(schedule.options) {
    bed_.profile_of_b = schedule.profile_of_b;
    for (const QpPlan& qp : schedule.qps) add_qp(qp);
    bed_.tamper = [this](Flight& flight) { on_departure(flight); };
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    for (FakeHost* each : hosts_) each->finish_batches();
    for (const Side& side : sides_) side.qp.reset();
  }

  Outcome run() {
    for (const Spell& spell : schedule_.spells) {
      enter(spell);
      work_for(spell.lasts);
    }
    enter({});
    const Nanos calm_since = bed_.now;
    require(work_for(kTimeToRecover), "the work did not finish after the faults had stopped");
    outcome_.recovery = bed_.now - calm_since;
    if (outcome_.complaint.empty()) check_ending();
    return std::move(outcome_);
  }

 private:
  /// One end of a QP.
  struct Side {
    FakeHost& host;
    QueuePair& qp;
    uint32_t peer;
    Nanos connects_at;
  };

  void set_up(FakeMover& mover, Nanos longest) {
    if (longest > 0ns) mover.delay = [this, longest] { return Nanos(random_() % longest.count()); };
    mover.fails = [this](const Copy& copy) {
      return std::ranges::any_of(streams_, [&](EngineStream& each) { return each.on_copy(copy); });
    };
    mover.after_store = [this](const Copy& copy) {
      for (EngineStream& stream : streams_) stream.on_store(copy);
    };
  }

  void add_qp(const QpPlan& plan) {
    for (int host = 0; host < 2; ++host) {
      FakeClient& client =
          sides_.empty() ? hosts_[host]->clients.front() : hosts_[host]->add_client();
      for (int kind = 0; kind < 2; ++kind) set_up(client.movers[kind], plan.copy_times[host][kind]);
    }
    const std::array firsts{&bed_.a.add_qp(), &bed_.b.add_qp()};
    for (int host = 0; host < 2; ++host) {
      sides_.push_back({*hosts_[host], *firsts[host]->qp, firsts[1 - host]->qp->number(),
                        bed_.now + plan.connects_after[host]});
    }
    for (const TagPlan& tag : plan.tags) {
      const auto end_on = [&](int host) -> EngineStream::End {
        Endpoint& first = *firsts[host];
        return {*hosts_[host],
                tag.number == 0 ? first : hosts_[host]->add_tag(*first.qp, tag.number)};
      };
      const std::array ends{end_on(0), end_on(1)};
      for (const EngineStream::End& end : ends) endpoints_.push_back(&end.endpoint);
      for (int host = 0; host < 2; ++host) {
        if (!tag.from[host]) continue;
        streams_.emplace_back(*tag.from[host], ends[host], ends[1 - host], outcome_.complaint);
        planned_failures_ += tag.from[host]->ends_in_error ? 2 : 0;
      }
    }
  }

  void enter(const Spell& spell) {
    set_outage(false);
    spell_ = spell;
    bed_.faults = spell.faults;
    set_outage(true);
  }

  void set_outage(bool on) {
    hosts_[spell_.host]->memory.stalled = on && spell_.mover_stalls;
    if (spell_.plane >= hosts_[spell_.host]->planes()) return;
    Engine& engine = hosts_[spell_.host]->engine;
    if (spell_.outage == Spell::Outage::kLinkDown) engine.set_link(spell_.plane, !on);
    if (spell_.outage == Spell::Outage::kDrained) engine.set_drained(spell_.plane, on);
  }

  void on_departure(Flight& flight) {
    using enum Spell::Outage;
    last_departure_ = bed_.now;
    const bool from_host = flight.from == spell_.host;
    if (from_host) flight.delay = spell_.stall;
    flight.dropped =
        flight.plane == spell_.plane && (spell_.outage == kBothWays || spell_.outage == kLinkDown ||
                                         (spell_.outage == kOneWay && from_host));
    // A port takes no frame of the other encapsulation.
    flight.dropped |= schedule_.mismatch == Mismatch::kEncapsulation;
  }

  /// Returns whether there is no more to do, or no point in going on.
  bool work_for(Nanos time) {
    const Nanos end = bed_.now + time;
    do {
      if (bed_.now >= chores_at_) chores_at_ = do_chores() ? bed_.now + kChoreInterval : kNever;
      if (bed_.run_until([this] { return on_step(); }, std::min(end, chores_at_) - bed_.now)) {
        return true;
      }
    } while (bed_.now < end);
    return false;
  }

  /// Returns whether any are left.
  bool do_chores() {
    bool more = false;
    for (const Side& side : sides_) {
      if (bed_.now < side.connects_at) {
        more = true;
      } else if (side.qp.sender() == nullptr) {
        bed_.connect(side.host, side.qp, side.peer);
        RetryLimits limits = bed_.options.limits;
        if (&side.host == &bed_.b) limits.max_reads = schedule_.max_reads_of_b;
        side.qp.set_retry_limits(limits);
      }
    }
    for (EngineStream& stream : streams_) more |= stream.post_receives();
    return more;
  }

  bool on_step() {
    steps_at_once_ = std::exchange(stepped_at_, bed_.now) == bed_.now ? steps_at_once_ + 1 : 0;
    require(steps_at_once_ < kMaxStepsAtOnce, "an engine keeps busy while no time passes");
    for (FakeHost* each : hosts_) {
      require(!each->engine.batch_pool().is_overfull(), "batches hold too many buffers");
      for (const FakeClient& client : each->clients) {
        require(client.batches.packets() < 2 * (bed_.options.batch_buffers + Engine::kMaxBurst),
                "a client's batches hold too many packets");
      }
    }
    for (EngineStream& stream : streams_) stream.post_sends();
    return !outcome_.complaint.empty() || std::ranges::all_of(streams_, &EngineStream::finished);
  }

  // Packets are still on their way, and must change nothing.
  void check_ending() {
    bed_.run_for(2 * kTimeToRecover);
    require(bed_.now - last_departure_ >= kTimeToRecover, "the engines never fell silent");
    for (EngineStream& stream : streams_) stream.check_memory();
    Counters& total = outcome_.counters;
    for (const FakeHost* each : hosts_) {
      for (const CounterInfo& info : kCounterInfo) {
        total.*info.value += each->engine.counters().*info.value;
      }
    }
    if (schedule_.mismatch != Mismatch::kNone && total.queue_failures > 0) {
      require_named(schedule_.mismatch);
      return;
    }
    // An end that has not heard of its peer's failed copy still has the peer's unfinished messages.
    for (EngineStream& stream : streams_) stream.end_if_failed();
    for (FakeHost* each : hosts_) each->poll();
    require(bed_.a.engine.messages_in_use() + bed_.b.engine.messages_in_use() == 0,
            "an engine kept a message or a packet");
    // A failed copy may take down one end of its tag, or both.
    const uint64_t unplanned = total.queue_failures - planned_failures_;
    require(unplanned <= 2 * total.memory_faults, "a queue failed for no reason");
    require(total.rx_acks_unsent_fsn + total.rx_acks_unsent_msn + total.rx_acks_inverted +
                    total.rx_msn_out_of_range ==
                0,
            "an engine sent what its peer found impossible");
  }

  void require_named(Mismatch mismatch) {
    const std::string word = mismatch == Mismatch::kMtu   ? "MTU"
                             : mismatch == Mismatch::kPsn ? "psn"
                                                          : "encapsulation";
    std::string causes;
    for (const Endpoint* each : endpoints_) {
      for (const Failure& failure : each->failures)
        absl::StrAppend(&causes, "; ", describe(failure));
    }
    require(absl::StrContains(causes, word), ("no error names the " + word + causes).c_str());
  }

  void require(bool holds, const char* otherwise) {
    if (!holds && outcome_.complaint.empty()) outcome_.complaint = otherwise;
  }

  const Schedule& schedule_;
  TestBed bed_;
  const std::array<FakeHost*, 2> hosts_{&bed_.a, &bed_.b};
  Outcome outcome_;
  std::vector<Side> sides_;
  std::vector<const Endpoint*> endpoints_;
  std::deque<EngineStream> streams_;
  Spell spell_;
  std::mt19937_64 random_{schedule_.options.seed};
  uint64_t planned_failures_ = 0;
  Nanos chores_at_{};
  Nanos last_departure_{};
  Nanos stepped_at_{};
  uint32_t steps_at_once_ = 0;
};

}  // namespace

Outcome run_trial(const Schedule& schedule) { return Trial(schedule).run(); }

}  // namespace braid::test
