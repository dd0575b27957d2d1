#include "perf/sim/stream_workload.h"

#include <algorithm>

namespace braid::sim {
namespace {

uint64_t divide_up(uint64_t value, uint64_t by) { return (value + by - 1) / by; }

uint64_t chunk_bytes_of(const WorkloadSpec& spec) {
  if (!spec.is_finite()) return spec.message_bytes;
  return divide_up(spec.bytes, spec.is_collective() ? spec.ranks * spec.connections : 1);
}

// Endless, and yet far from overflowing.
constexpr uint64_t kEndless = uint64_t{1} << 40;

uint64_t chunks_of(const WorkloadSpec& spec) {
  if (!spec.is_finite()) return kEndless;
  return spec.pattern == Pattern::kAllReduce ? 2 * (spec.ranks - 1) : 1;
}

}  // namespace

StreamWorkload::StreamWorkload(const Scenario& scenario, std::span<const uint32_t> host_of_rank,
                               Fabric& fabric)
    : Workload(scenario, fabric),
      chunk_bytes_(chunk_bytes_of(spec_)),
      chunks_(chunks_of(spec_)),
      messages_per_chunk_(divide_up(chunk_bytes_, spec_.message_bytes)),
      streams_(connections()) {
  Random random(scenario.seed, Purpose::kStart);
  std::vector<Nanos> start_of_rank(spec_.ranks);
  for (Nanos& start : start_of_rank) start = Nanos(random.below(spec_.jitter.count()));

  ConnectionId id = 0;
  for (Pair& pair : pairs_) {
    const Nanos start = start_of_rank[pair.from] + (id > 0 ? spec_.join_at : 0ns);
    pair = {host_of_rank[pair.from], host_of_rank[pair.to]};
    for (uint32_t i = 0; i < spec_.connections; ++i) {
      Stream& stream = streams_[id];
      stream.workload = this;
      stream.id = id++;
      stream.available = messages_per_chunk_ * (spec_.pattern == Pattern::kAllReduce ? 1 : chunks_);
      transport_->connect(pair);
      events_.schedule(start, stream);
    }
  }
  unarrived_ = unfinished_ = streams_.size() * chunks_ * messages_per_chunk_;
  if (traces_acknowledgments()) outcome_.acknowledgments.resize(streams_.size());
}

uint32_t StreamWorkload::bytes_of(uint64_t message) const {
  return std::min(spec_.message_bytes,
                  chunk_bytes_ - message % messages_per_chunk_ * spec_.message_bytes);
}

void StreamWorkload::fill(ConnectionId connection) {
  Stream& stream = streams_[connection];
  while (stream.started && !stream.failed && stream.sent < stream.available &&
         stream.sent_at.size() < spec_.outstanding) {
    stream.sent_at.push_back(events_.now());
    transport_->send(connection, bytes_of(stream.sent++));
  }
}

void StreamWorkload::on_arrived(ConnectionId connection, uint64_t /*message*/) {
  if (--unarrived_ == 0) outcome_.finished_at = events_.now();
  if (spec_.pattern != Pattern::kAllReduce) return;
  Stream& onward = streams_[(connection + spec_.connections) % streams_.size()];
  onward.available = std::min(onward.available + 1, chunks_ * messages_per_chunk_);
  fill(onward.id);
}

void StreamWorkload::on_completed(ConnectionId connection, uint64_t /*message*/, bool succeeded) {
  Stream& stream = streams_[connection];
  const Nanos sent_at = stream.sent_at.pop_front();
  --unfinished_;
  if (!succeeded) {
    stream.failed = true;
    ++outcome_.failed_operations;
  } else if (events_.now() >= warmup_) {
    outcome_.completion_times.push_back(events_.now() - sent_at);
  }
  fill(connection);
}

void StreamWorkload::on_acknowledged(ConnectionId connection, Nanos sent_at) {
  if (sent_at < spec_.join_at) return;
  outcome_.acknowledgments[connection].push_back(
      {events_.now(), sent_at, transport_->window(connection)});
}

// The first message of a chunk goes round a ring step by step, however fast the links are.
Picos StreamWorkload::longest_chain() const {
  Picos longest{};
  for (size_t first = 0; first < pairs_.size(); ++first) {
    Picos chain{};
    for (size_t step = 0; step < chunks_; ++step) {
      chain += fabric_.idle_latency(pairs_[(first + step) % pairs_.size()], bytes_of(0));
    }
    longest = std::max(longest, chain);
  }
  return longest;
}

Nanos StreamWorkload::ideal_time(double capacity_gbps) const {
  const FabricSpec& fabric = fabric_.medium().spec;
  const Picos chunk = fabric_.sending_time(spec_.message_bytes) * (messages_per_chunk_ - 1) +
                      fabric_.sending_time(bytes_of(messages_per_chunk_ - 1));
  const double hosts_at_once = capacity_gbps / (fabric.host_gbps * fabric.planes);
  const auto sending = chunk * (static_cast<double>(chunks_ * streams_.size()) / hosts_at_once);
  return std::max(std::chrono::round<Nanos>(sending), std::chrono::round<Nanos>(longest_chain()));
}

}  // namespace braid::sim
