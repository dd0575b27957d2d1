#include "perf/sim/scenario.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "drivers/config/profile.h"
#include "drivers/config/units.h"
#include "drivers/config/yaml.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sim/fabric/framing.h"
#include "perf/sim/metrics.h"
#include "perf/sim/placement.h"
#include "perf/sim/sizes.h"
#include "transport/work/work.h"

namespace braid::sim {
namespace {

using yaml::Field;
using yaml::kRequired;
using yaml::required;
using yaml::Value;

constexpr uint32_t kMaxHosts = 4096;
constexpr uint32_t kMaxSwitches = 256;  // Of one kind in a pod.
constexpr uint64_t kMaxLinks = 1 << 18;
constexpr uint64_t kMaxConnections = 1 << 18;
constexpr uint64_t kMaxPostedMessages = 1 << 21;
constexpr uint64_t kMaxBufferBytes = 1 << 30;
constexpr uint64_t kMaxWorkloadBytes = uint64_t{1} << 40;
constexpr double kMinGbps = 0.1;
constexpr double kMaxGbps = 3200;
constexpr Nanos kMaxTime = 60s;
constexpr size_t kMaxListed = 256;
constexpr size_t kMaxContenders = 16;
constexpr size_t kMaxNameLength = 24;
constexpr double kMaxPoissonMessages = 1 << 26;
constexpr int kMaxSamples = 10000;

Field bytes_field(std::string_view key, uint64_t& to, uint64_t least, uint64_t most) {
  return {key, [=, &to](const Value& value) { to = value.bytes(least, most); }};
}

Field index_field(std::string_view key, std::optional<uint32_t>& to, uint32_t count) {
  return {key, [=, &to](const Value& value) { to = value.integer(0, count - 1); }};
}

std::optional<EcnRamp> read_ecn(const Value& value) {
  EcnRamp ramp;
  if (value.is_scalar()) return value.boolean() ? std::optional(ramp) : std::nullopt;
  value.read({bytes_field("from", ramp.from_bytes, 0, kMaxBufferBytes),
              bytes_field("to", ramp.to_bytes, 0, kMaxBufferBytes),
              yaml::probability_field("probability", ramp.probability)});
  if (ramp.from_bytes > ramp.to_bytes) value.fail("'from' is above 'to'");
  return ramp;
}

// What an operator sets on the switches, and so may set for each contender.
std::vector<Field> switch_fields(FabricSpec& fabric) {
  const auto read_marking = [&](const Value& value) {
    fabric.ecn = read_ecn(value);
    if (fabric.ecn && fabric.direct_ethernet) value.fail("a frame with no IP header has no ECN");
  };
  return {{"ecn", read_marking},
          yaml::choice_field("balancing", fabric.balancing, {"ecmp", "flowlet", "packet"}),
          yaml::time_field("flowlet_gap", fabric.flowlet_gap, 1ns, 1s)};
}

std::vector<Field> operator+(std::vector<Field> first, const std::vector<Field>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void check_fabric(const FabricSpec& fabric, const Value& where) {
  if (fabric.hosts() < 2 || fabric.hosts() > kMaxHosts) {
    where.fail(format("a fabric has 2 to {} hosts, not {}", kMaxHosts, fabric.hosts()));
  }
  if ((fabric.pods > 1) != (fabric.cores > 0)) {
    where.fail("a third tier needs both 'cores' and more than one of 'pods'");
  }
  const uint64_t links =
      uint64_t{fabric.planes} *
      (fabric.hosts() + fabric.pods * fabric.spines * (fabric.leaves + fabric.cores));
  if (links > kMaxLinks)
    where.fail(format("a fabric has at most {} links, not {}", kMaxLinks, links));
  if (link_delay(fabric) < 1ns) {
    where.fail(format("a round_trip of {} is less than these links take to pass a packet on",
                      format_time(fabric.round_trip)));
  }
}

FabricSpec read_fabric(const Value& value) {
  FabricSpec fabric;
  const auto read_rate = [&](const Value& rate) {
    fabric.uplink_gbps = rate.gbps(1, kMaxGbps);
    fabric.host_gbps = static_cast<uint32_t>(fabric.uplink_gbps);
    if (fabric.host_gbps != fabric.uplink_gbps)
      rate.fail("a host's link is a whole number of Gb/s");
  };
  const auto read_mtu = [&](const Value& mtu) {
    fabric.mtu = mtu.bytes(wire::kMinMtu, wire::kMaxMtu);
    if (!std::has_single_bit(fabric.mtu)) mtu.fail("the MTU counts payload, and is a power of two");
  };
  const auto read_encapsulation = [&](const Value& name) {
    fabric.direct_ethernet = name.one_of({"udp", "ethernet"}) == 1;
    if (!fabric.direct_ethernet) return;
    if (fabric.total_leaves() > 1) name.fail("frames with no IP header cross only one leaf");
    fabric.ecn.reset();
  };
  const std::vector<Field> hardware{
      yaml::integer_field("planes", fabric.planes, 1, wire::kMaxPlanes),
      yaml::integer_field("pods", fabric.pods, 1, kMaxSwitches),
      yaml::integer_field("leaves", fabric.leaves, 1, kMaxSwitches),
      yaml::integer_field("spines", fabric.spines, 1, kMaxSwitches),
      yaml::integer_field("cores", fabric.cores, 0, kMaxSwitches),
      yaml::integer_field("hosts_per_leaf", fabric.hosts_per_leaf, 1, kMaxHosts),
      {"rate", read_rate},
      {"uplink_rate", [&](const Value& v) { fabric.uplink_gbps = v.gbps(kMinGbps, kMaxGbps); }},
      yaml::time_field("round_trip", fabric.round_trip, 100ns, 100ms),
      {"mtu", read_mtu},
      {"encapsulation", read_encapsulation},
      bytes_field("buffer", fabric.buffer_bytes, 16 << 10, kMaxBufferBytes),
  };
  value.read(hardware + switch_fields(fabric));
  check_fabric(fabric, value);
  return fabric;
}

void check_workload(const Scenario& scenario, const Value& where) {
  const WorkloadSpec& workload = scenario.workload;
  if (workload.pattern == Pattern::kPairs && workload.ranks % 2 != 0) {
    where.fail(format("pairs need an even number of ranks, not {}", workload.ranks));
  }
  if (workload.is_collective() && workload.bytes < workload.ranks * workload.connections) {
    where.fail("a collective needs 'bytes': a rank's buffer, with a part for every rank");
  }
  if (workload.pattern == Pattern::kPoisson && (workload.load == 0 || workload.is_finite())) {
    where.fail("a poisson workload needs a 'load' above 0%, and has no 'bytes'");
  }
  if (workload.placement >= Placement::kFanOut && workload.pattern != Pattern::kPairs) {
    where.fail("fan-out and fan-in place only pairs");
  }
  if (workload.message_bytes > uint64_t{wire::kMaxPacketsPerMessage} * scenario.fabric.mtu) {
    where.fail(format("a message has at most {} packets", wire::kMaxPacketsPerMessage));
  }
  const uint64_t connections = count_pairs(workload) * workload.connections;
  if (connections > kMaxConnections) {
    where.fail(format("there may be {} connections, not {}", kMaxConnections, connections));
  }
  if (connections * workload.outstanding > kMaxPostedMessages) {
    where.fail(format("{} connections may have {} messages outstanding each, not {}", connections,
                      kMaxPostedMessages / connections, workload.outstanding));
  }
  if (!place_ranks(scenario)) where.fail(kCannotPlaceApart);
}

void read_workload(const Value& value, Scenario& scenario) {
  WorkloadSpec& workload = scenario.workload;
  workload.ranks = scenario.fabric.hosts();
  const auto read_join = [&](const Value& join) {
    if (workload.pattern != Pattern::kIncast) join.fail("only an incast has senders that join");
    workload.join_at = join.time(0s, kMaxTime);
  };
  const auto read_bystanders = [&](const Value& count) {
    if (workload.pattern != Pattern::kIncast) count.fail("only an incast has bystanders");
    workload.bystanders = count.integer(0, workload.ranks - 2);
    if (workload.bystanders % 2 != 0)
      count.fail("bystanders send in pairs, so their number is even");
  };
  const auto for_poisson = [&](Field field) {
    return yaml::only_if([&workload] { return workload.pattern == Pattern::kPoisson; },
                         "only for a poisson workload", std::move(field));
  };
  value.read({
      required(yaml::choice_field(
          "pattern", workload.pattern,
          {"pairs", "permutation", "incast", "allreduce", "alltoall", "poisson"})),
      yaml::integer_field("ranks", workload.ranks, 2, scenario.fabric.hosts()),
      yaml::choice_field("placement", workload.placement,
                         {"random", "apart", "ordered", "fan-out", "fan-in"}),
      yaml::integer_field("connections", workload.connections, 1, kMaxConnections),
      bytes_field("message", workload.message_bytes, 1, kMaxRequestBytes),
      yaml::integer_field("outstanding", workload.outstanding, 1, kMessageWindow),
      bytes_field("bytes", workload.bytes, 1, kMaxWorkloadBytes),
      yaml::time_field("jitter", workload.jitter, 0s, 1s),
      {"join_at", read_join},
      {"bystanders", read_bystanders},
      for_poisson(yaml::choice_field("sizes", workload.sizes, {"fixed", "w4"})),
      for_poisson(yaml::probability_field("load", workload.load)),
  });
  check_workload(scenario, value);
}

Fault read_fault(const Value& value, const Scenario& scenario) {
  const FabricSpec& fabric = scenario.fabric;
  Fault fault;
  bool has_loss = false;
  const auto read_loss = [&](const Value& loss) {
    fault.loss = loss.probability();
    has_loss = true;
  };
  value.read({
      yaml::time_field("at", fault.at, 0s, scenario.end()),
      yaml::time_field("until", fault.until, 0s, kMaxTime),
      index_field("plane", fault.plane, fabric.planes),
      index_field("rank", fault.rank, scenario.workload.ranks),
      index_field("leaf", fault.leaf, fabric.total_leaves()),
      index_field("spine", fault.spine, fabric.pods * fabric.spines),
      {"loss", read_loss},
      yaml::parsed_field("burst", fault.burst),
      yaml::choice_field("only", fault.only, {"all", "data", "acks"}),
      {"rate", [&](const Value& v) { fault.gbps = v.gbps(kMinGbps, kMaxGbps); }},
      yaml::boolean_field("down", fault.down),
  });
  if (!has_loss && !fault.gbps && !fault.down) value.fail("a fault needs loss, rate or down");
  if (!has_loss && fault.only != Victims::kAll) value.fail("'only' applies to loss");
  if (!has_loss && !fault.burst.is_independent()) value.fail("'burst' applies to loss");
  if (fault.until <= fault.at) value.fail("'until' is not after 'at'");
  if (fault.rank && (fault.leaf || fault.spine)) value.fail("a fault is at a rank or at switches");
  if (fault.leaf && fault.spine && *fault.leaf / fabric.leaves != *fault.spine / fabric.spines) {
    value.fail("that leaf and that spine are in different pods, so no link joins them");
  }
  return fault;
}

std::string read_metric(const Value& value, const Scenario& scenario) {
  std::vector<std::string_view> names(kMetrics.size());
  std::ranges::transform(kMetrics, names.begin(), &MetricInfo::name);
  std::string text = value.text();
  const size_t dot = text.find('.');
  if (dot == std::string::npos) return std::string(names[value.one_of(names)]);
  const std::string contender = text.substr(0, dot);
  if (std::ranges::count(scenario.contenders, contender, &Contender::name) == 0)
    value.fail("no contender has the name before the dot");
  if (std::ranges::count(names, text.substr(dot + 1)) == 0)
    value.fail("no metric has the name after the dot");
  return text;
}

Target read_target(const Value& value, const Scenario& scenario) {
  Target target;
  int bounds = 0;
  const auto bound = [&](bool is_ceiling) {
    return [&, is_ceiling](const Value& number) {
      target.bound = number.number(0, 1e15);
      target.is_ceiling = is_ceiling;
      ++bounds;
    };
  };
  value.read(
      {{"metric", [&](const Value& v) { target.metric = read_metric(v, scenario); }, kRequired},
       {"at_least", bound(false)},
       {"at_most", bound(true)}});
  if (bounds != 1) value.fail("a target has either at_least or at_most");
  return target;
}

void read_profile(const Value& value, const TransportSpec& transport, const HostTiming& timing,
                  Profile& profile) {
  if (transport.is_rival()) value.fail("a rival has 'parameters', not a 'profile'");
  if (value.is_scalar()) {
    const size_t index = value.one_of({kBuiltinProfiles.begin(), kBuiltinProfiles.end()});
    profile = *builtin_profile(kBuiltinProfiles[index], timing);
    return;
  }
  value.read(yaml::profile_fields(profile, timing));
  yaml::check_profile(profile, value);
  profile.name += ", changed";
}

// `fabric` has been read by the time that these are.
std::vector<Field> transport_fields(TransportSpec& transport, FabricSpec& fabric) {
  const auto read_kind = [&](const Value& value) {
    const size_t kind = value.one_of({std::begin(kTransportNames), std::end(kTransportNames)});
    transport = TransportSpec::scaled(static_cast<TransportKind>(kind), fabric);
    if (transport.is_rival() && fabric.direct_ethernet)
      value.fail("a rival has framing of its own, and takes no 'encapsulation'");
    if (transport.is_rival() && fabric.planes > 1)
      value.fail(format("the model of {} has one plane, not {}", transport.name(), fabric.planes));
  };
  return {{"transport", read_kind},
          {"parameters", [&](const Value& v) { transport.read_parameters(v, fabric); }}};
}

void check_qps(const TransportSpec& transport, const WorkloadSpec& workload, const Value& where) {
  const uint64_t qps = count_pairs(workload) * workload.connections * transport.roce.qps;
  if (qps > kMaxConnections)
    where.fail(format("there may be {} QPs, not {}", kMaxConnections, qps));
}

Contender read_contender(const Value& value, const Scenario& scenario) {
  Contender contender{.fabric = scenario.fabric};
  const auto read_name = [&](const Value& name) {
    contender.name = name.text();
    if (contender.name.empty() || contender.name.size() > kMaxNameLength ||
        contender.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") !=
            std::string::npos) {
      name.fail(format("a name is 1 to {} small letters, digits, '-' and '_'", kMaxNameLength));
    }
    if (std::ranges::count(scenario.contenders, contender.name, &Contender::name) > 0)
      name.fail("another contender has that name");
  };
  const auto read_own_profile = [&](const Value& profile) {
    read_profile(profile, contender.transport, scenario.host_timing(),
                 contender.profile.emplace(scenario.profile));
  };
  value.read(transport_fields(contender.transport, contender.fabric) +
             std::vector<Field>{{"name", read_name, kRequired}, {"profile", read_own_profile}} +
             switch_fields(contender.fabric));
  check_qps(contender.transport, scenario.workload, value);
  return contender;
}

Scenario read_scenario(const Value& root, const std::filesystem::path& source) {
  Scenario scenario{.name = source.stem()};
  scenario.use_profile("default");
  const auto read_poll_interval = [&](const Value& value) {
    scenario.poll_interval = value.time(0s, 1ms);
    scenario.use_profile("default");
  };
  const auto read_warmup = [&](const Value& value) {
    if (scenario.workload.is_finite()) value.fail("a workload with 'bytes' is measured whole");
    scenario.warmup = value.time(0s, kMaxTime);
  };
  const auto read_duration = [&](const Value& value) {
    scenario.duration = value.time(1us, kMaxTime);
    if (scenario.workload.join_at >= scenario.end()) value.fail("the run ends before join_at");
    if (scenario.workload.pattern != Pattern::kPoisson) return;
    const double messages =
        static_cast<double>(scenario.end().count()) / mean_message_gap_ns(scenario);
    if (messages > kMaxPoissonMessages) {
      value.fail(format("a poisson workload may send {:.0f} messages, not {:.0f}",
                        kMaxPoissonMessages, messages));
    }
  };
  const auto read_faults = [&](const Value& list) {
    for (const Value& each : list.list(0, kMaxListed)) {
      scenario.faults.push_back(read_fault(each, scenario));
    }
  };
  const auto read_targets = [&](const Value& list) {
    for (const Value& each : list.list(0, kMaxListed))
      scenario.targets.push_back(read_target(each, scenario));
  };
  const auto read_contenders = [&](const Value& list) {
    if (scenario.transport.is_rival()) list.fail("with contenders, each names its own transport");
    for (const Value& each : list.list(1, kMaxContenders))
      scenario.contenders.push_back(read_contender(each, scenario));
  };
  const std::vector<Field> setting{
      {"description", [&](const Value& v) { scenario.description = v.text(); }},
      yaml::integer_field("seed", scenario.seed, 0, UINT32_MAX),
      {"fabric", [&](const Value& v) { scenario.fabric = read_fabric(v); }},
  };
  const std::vector<Field> rest{
      {"poll_interval", read_poll_interval},
      {"profile",
       [&](const Value& v) {
         read_profile(v, scenario.transport, scenario.host_timing(), scenario.profile);
       }},
      {"workload", [&](const Value& v) { read_workload(v, scenario); }, kRequired},
      {"warmup", read_warmup},
      yaml::time_field("qp_timeout", scenario.qp_timeout, 1us, 10s),
      {"duration", read_duration, kRequired},
      {"faults", read_faults},
      yaml::choice_field("compare", scenario.compare, {"none", "lossless", "one-plane"}),
      {"contenders", read_contenders},
      {"targets", read_targets},
  };
  root.read(setting + transport_fields(scenario.transport, scenario.fabric) + rest);
  check_qps(scenario.transport, scenario.workload, root);
  return scenario;
}

}  // namespace

Scenario Scenario::load(const std::filesystem::path& file) {
  return read_scenario(Value::load(file), file);
}

Scenario Scenario::parse(const std::string& text, const std::string& source) {
  return read_scenario(Value::parse(text, source), source);
}

// A packet waits for a poll at the receiver, and its acknowledgment for one at the sender.
HostTiming Scenario::host_timing() const {
  const Nanos batching = 2 * poll_interval;
  return {.batching_delay = std::max(kIdealHost.batching_delay, batching),
          .min_probe_delay = std::max(kIdealHost.min_probe_delay, batching),
          .min_rto = std::max(kIdealHost.min_rto, 5 * batching),
          .initial_rto = std::max(kIdealHost.initial_rto, 10 * batching)};
}

void Scenario::use_profile(const std::string& builtin) {
  const std::optional<Profile> found = builtin_profile(builtin, host_timing());
  if (!found) {
    std::string names;
    for (const std::string_view each : kBuiltinProfiles) names.append(each).append(", ");
    throw UsageError(format("the profiles are {}not '{}'", names, builtin));
  }
  profile = *found;
}

Scenario Scenario::as_run_by(const Contender& contender) const {
  Scenario own = *this;
  own.contenders.clear();
  own.transport = contender.transport;
  own.profile = contender.profile.value_or(profile);
  own.fabric = contender.fabric;
  return own;
}

std::string Scenario::describe_hosts() const {
  return transport.is_rival() ? format("{}, parameters {}", transport.name(), transport.set_name)
                              : "profile " + profile.name;
}

// A finite workload usually ends long before its limit, which must not coarsen its series.
Nanos Scenario::sample_interval() const {
  return std::max(
      {fabric.round_trip, poll_interval, workload.is_finite() ? 0ns : end() / kMaxSamples});
}

}  // namespace braid::sim
