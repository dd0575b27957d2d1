#include <cmath>
#include <stdexcept>
#include <unordered_map>

#include "perf/sim/sizes.h"
#include "perf/sim/workload.h"

namespace braid::sim {
namespace {

// A fabric that cannot carry the load would otherwise fill the memory with its backlog.
constexpr size_t kMaxBacklog = 1 << 21;

// Beyond any run, and within the clock's range however small the load.
constexpr double kFarFutureNs = 1e15;

// The ranks' Poisson processes add up to one, whose every message picks a connection at random.
class PoissonWorkload final : public Workload, private Actor {
 public:
  PoissonWorkload(const Scenario& scenario, std::span<const uint32_t> host_of_rank, Fabric& fabric)
      : Workload(scenario, fabric),
        end_(scenario.end()),
        mean_gap_ns_(mean_message_gap_ns(scenario)),
        random_(scenario.seed, Purpose::kStart),
        sent_(connections()) {
    for (Pair& pair : pairs_) {
      pair = {host_of_rank[pair.from], host_of_rank[pair.to]};
      for (uint32_t i = 0; i < spec_.connections; ++i) transport_->connect(pair);
    }
    schedule_next();
  }

  // The load stays on meanwhile, or the last messages would have the fabric to themselves. One that
  // is still on its way counts as arriving now, since leaving it out would reward starving it.
  Outcome take_outcome() override {
    const Nanos limit = end_ + (end_ - warmup_);
    while (awaited_ > 0 && events_.now() < limit) {
      events_.run_until(std::min(limit, events_.now() + fabric_.medium().spec.round_trip));
    }
    outcome_.unfinished_messages = awaited_;
    for (auto& [key, message] : backlog_) {
      if (message.awaited) record(key >> kNumberBits, message);
    }
    return std::move(outcome_);
  }

 private:
  static constexpr int kNumberBits = 40;

  struct Message {
    Nanos sent_at;
    uint32_t bytes;
    bool awaited;  // It is measured, and has not arrived.
  };

  static uint64_t key_of(ConnectionId connection, uint64_t message) {
    return uint64_t{connection} << kNumberBits | message;
  }

  bool is_measuring() const { return events_.now() >= warmup_ && events_.now() < end_; }

  void schedule_next() {
    next_at_ns_ -= mean_gap_ns_ * std::log(1 - random_.uniform());
    if (next_at_ns_ < kFarFutureNs) events_.schedule(Nanos(std::llround(next_at_ns_)), *this);
  }

  void act(Packet* /*none*/) override {
    if (backlog_.size() == kMaxBacklog) {
      throw std::runtime_error("the fabric cannot carry this load: " + std::to_string(kMaxBacklog) +
                               " messages are waiting");
    }
    const ConnectionId connection = random_.below(sent_.size());
    const Message message{events_.now(), size_at(spec_, random_.uniform()), is_measuring()};
    backlog_.emplace(key_of(connection, sent_[connection]++), message);
    awaited_ += message.awaited ? 1 : 0;
    transport_->send(connection, message.bytes);
    schedule_next();
  }

  void record(ConnectionId connection, Message& message) {
    const Picos ideal = fabric_.idle_latency(pairs_[connection / spec_.connections], message.bytes);
    const std::chrono::duration<double> taken = events_.now() - message.sent_at;
    outcome_.deliveries.push_back({message.bytes, static_cast<float>(taken / ideal)});
    message.awaited = false;
    --awaited_;
  }

  bool needs_order() const override { return false; }

  void on_arrived(ConnectionId connection, uint64_t number) override {
    const auto found = backlog_.find(key_of(connection, number));
    if (found != backlog_.end() && found->second.awaited) record(connection, found->second);
  }

  // A message that failed stays, and so counts as one that never arrived.
  void on_completed(ConnectionId connection, uint64_t number, bool succeeded) override {
    if (!succeeded) {
      ++outcome_.failed_operations;
      return;
    }
    on_arrived(connection, number);
    const Message message = backlog_.extract(key_of(connection, number)).mapped();
    if (is_measuring()) outcome_.completion_times.push_back(events_.now() - message.sent_at);
  }

  const Nanos end_;
  const double mean_gap_ns_;
  Random random_;
  double next_at_ns_ = 0;
  std::vector<uint64_t> sent_;                     // For each connection.
  std::unordered_map<uint64_t, Message> backlog_;  // Until they complete.
  uint64_t awaited_ = 0;
};

}  // namespace

std::unique_ptr<Workload> make_poisson_workload(const Scenario& scenario,
                                                std::span<const uint32_t> host_of_rank,
                                                Fabric& fabric) {
  return std::make_unique<PoissonWorkload>(scenario, host_of_rank, fabric);
}

}  // namespace braid::sim
