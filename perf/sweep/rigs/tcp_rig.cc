#include "perf/sweep/rigs/tcp_rig.h"

#include <algorithm>
#include <cmath>

#include "drivers/os/format.h"
#include "drivers/port/faults/impairment.h"

namespace braid::sweep {
namespace {

constexpr const char* kTargetAddress = "192.0.2.1";
constexpr const char* kInitiatorAddress = "192.0.2.2";
constexpr int kLossSteps = 100'000'000;

// An ordinary user's path leaves out ip, tc, ethtool and nft.
Environment with_system_path() {
  const char* path = std::getenv("PATH");
  return {{"PATH", format("{}:/usr/sbin:/sbin", path != nullptr ? path : "/usr/bin:/bin")}};
}

Command inside(const Agent& end, Command command) {
  command.insert(command.begin(), {"nsenter", format("--target={}", end.pid()), "--user", "--net",
                                   "--preserve-credentials"});
  return command;
}

std::string run_inside(const Agent& end, const Command& command) {
  return output_of(inside(end, command), with_system_path());
}

// With TSO or GRO, one drop would take up to 64 KiB, and a packet would not be a packet. Checksum
// offload and scatter-gather stay on.
void bring_up(const Agent& end, const char* address) {
  run_inside(end, {"ip", "address", "add", format("{}/24", address), "dev", "wire"});
  run_inside(end, {"ethtool", "-K", "wire", "tso", "off", "gso", "off", "gro", "off"});
  run_inside(end, {"ip", "link", "set", "wire", "mtu", "4200", "up"});
}

}  // namespace

TcpRig::TcpRig(const StopSignals& signals, uint32_t planes)
    : target_("TCP's target",
              {"unshare", "--map-root-user", "--net", end_program(), "tcp", kTargetAddress},
              with_system_path(), signals),
      initiator_("TCP's initiator",
                 inside(target_, {"unshare", "--net", end_program(), "tcp", kTargetAddress}),
                 with_system_path(), signals),
      planes_(planes) {
  run_inside(target_, {"ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns",
                       std::to_string(initiator_.pid())});
  bring_up(target_, kTargetAddress);
  bring_up(initiator_, kInitiatorAddress);
  set_loss(50);  // Whether this kernel can.
  set_loss(0);
}

bool TcpRig::can_limit_rate() try {
  set_rate(1);
  return true;
} catch (const std::runtime_error&) {
  return false;
}

// The bottleneck is at the sender, so the drop on receipt comes after it. It has the queue of
// Braid's, and charges for the same framing: a preamble, a checksum and a gap.
void TcpRig::set_rate(double gbps) {
  if (gbps == gbps_) return;
  // The bucket must cover a late timer, or TCP would get less than the rate.
  constexpr double kBucketNs = 500'000;
  constexpr double kLeastBucketBytes = 16 << 10;
  Command command{"tc", "qdisc", gbps > 0 ? "replace" : "delete", "dev", "wire", "root"};
  if (gbps > 0) {
    command.insert(command.end(),
                   {"tbf", "rate", format("{:.0f}bit", gbps * 1e9), "overhead", "24", "burst",
                    format("{:.0f}", std::max(gbps / 8 * kBucketNs, kLeastBucketBytes)), "limit",
                    format("{:.0f}", Impairment::kQueueBytes * planes_)});
  }
  for (const Agent* end : {&target_, &initiator_}) run_inside(*end, command);
  gbps_ = gbps;
}

// The drop is on receipt, like Braid's, so the sender is not told of it.
void TcpRig::set_loss(double percent) const {
  const long steps = std::lround(percent / 100 * kLossSteps);
  const std::string chance =
      steps < kLossSteps ? format("numgen random mod {} < {}", kLossSteps, steps) : "";
  const std::string rules = format(
      "add table ip faults; delete table ip faults; add table ip faults;"
      "add counter ip faults arrived; add counter ip faults dropped;"
      "add chain ip faults wire {{ type filter hook prerouting priority raw; }};"
      "add rule ip faults wire counter name arrived {}",
      steps > 0 ? chance + " counter name dropped drop" : "");
  for (const Agent* end : {&target_, &initiator_}) run_inside(*end, {"nft", rules});
}

Counts TcpRig::count_packets() const {
  Counts counts;
  for (const Agent* end : {&target_, &initiator_}) {
    const Json listed = Json::parse(run_inside(*end, {"nft", "--json", "list", "counters"}));
    for (const Json& entry : listed.at("nftables")) {
      if (!entry.contains("counter")) continue;
      const Json& counter = entry.at("counter");
      (counter.at("name") == "arrived" ? counts.arrived : counts.dropped) +=
          counter.at("packets").get<uint64_t>();
    }
  }
  return counts;
}

Sample TcpRig::measure(const Trial& trial) {
  Pair pair(initiator_, target_, trial);
  set_rate(trial.point.rate_gbps * planes_);
  set_loss(0);  // The handshake is not what is measured.
  pair.connect();
  if (trial.point.loss_percent > 0) set_loss(trial.point.loss_percent);
  Sample sample = pair.measure();
  sample.counts += count_packets();
  return sample;
}

}  // namespace braid::sweep
