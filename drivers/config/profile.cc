#include "drivers/config/profile.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "drivers/os/format.h"
#include "transport/congestion/algorithms.h"
#include "transport/scheduling/policy.h"
#include "transport/wire/format.h"

namespace braid::yaml {
namespace {

using wire::kMaxFlows;
constexpr uint32_t kMaxWindow = 1 << 20;
constexpr uint32_t kMaxDscp = 63;
constexpr uint32_t kMaxShortClasses = 4;
constexpr uint32_t kMaxShortBytes = 1 << 20;
constexpr uint32_t kMaxFixedWindowBytes = 1 << 30;

// The library stays loaded for as long as the process runs.
const braid_cc_algorithm* load_algorithm(const Value& path) {
  void* library = dlopen(path.text().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) path.fail(dlerror());
  const auto* algorithm = static_cast<braid_cc_algorithm*>(dlsym(library, BRAID_CC_SYMBOL));
  if (algorithm == nullptr || algorithm->evaluate == nullptr) {
    path.fail("the library defines no " BRAID_CC_SYMBOL);
  }
  if (algorithm->version == 0 || algorithm->version > BRAID_CC_VERSION) {
    path.fail(format("the library needs version {} of the interface, and this is version {}",
                     algorithm->version, BRAID_CC_VERSION));
  }
  return algorithm;
}

const braid_cc_algorithm* read_algorithm(const Value& value) {
  if (value.text().find('/') != std::string::npos) return load_algorithm(value);
  const std::array<const braid_cc_algorithm*, 4> built_in{nullptr, &kLossAware, &kGranted, &kSwift};
  return built_in.at(value.one_of({"none", kLossAware.name, kGranted.name, kSwift.name}));
}

std::vector<ShortClass> read_short_classes(const Value& value) {
  std::vector<ShortClass> classes;
  for (const Value& each : value.list(0, kMaxShortClasses)) {
    ShortClass added;
    const auto read_size = [&](const Value& size) {
      added.up_to_bytes = size.bytes(1, kMaxShortBytes);
      if (!classes.empty() && added.up_to_bytes <= classes.back().up_to_bytes) {
        size.fail("each class must be for longer messages than the one before");
      }
    };
    each.read({{"up_to", read_size, kRequired},
               required(integer_field("dscp", added.dscp, 0, kMaxDscp))});
    classes.push_back(added);
  }
  return classes;
}

}  // namespace

std::vector<Field> profile_fields(Profile& p, const HostTiming& host) {
  const auto read_base = [&p, host](const Value& value) {
    const size_t index = value.one_of({kBuiltinProfiles.begin(), kBuiltinProfiles.end()});
    p = builtin_profile(kBuiltinProfiles.at(index), host).value();
  };
  const auto read_fixed_window = [&p](const Value& value) {
    p.fixed_window_bytes = value.bytes(wire::kMaxMtu, kMaxFixedWindowBytes);
  };
  const auto read_scheduling = [&p](const Value& value) {
    std::vector<std::string_view> names(kPolicies.size());
    std::ranges::transform(kPolicies, names.begin(), &PolicyKind::name);
    p.scheduling = names.at(value.one_of(names));
  };
  const auto read_shortest_first = [&p](const Value& value) {
    p.scheduling = (value.boolean() ? kShortestFirst : kRoundRobin).name;
  };
  const auto read_tolerance = [&p](const Value& value) {
    p.reorder_tolerance = static_cast<float>(value.number(0, 1));
    if (p.sack != SackMode::kDelayed) value.fail("it has no effect without sack: delayed");
  };
  // Each of these depends on keys that are read before it.
  const auto read_burst = [&p](const Value& value) {
    p.fast_start_burst = value.integer(1, 256);
    if (p.fast_start_burst > p.fwnd_max) value.fail("it is above fwnd_max");
  };
  const auto read_average = [&p](const Value& value) {
    p.average_window = value.integer(1, 128);
    if (p.average_window > p.fwnd_max / 2) value.fail("it is above half of fwnd_max");
  };
  const auto probe_delay_reader = [&p](Nanos& delay) {
    return [&p, &delay](const Value& value) {
      delay = value.time(0s, 1s);
      if (p.tail_probes == 0) value.fail("it has no effect while tail_probes is 0");
      if (delay > p.max_rto) value.fail("it is above max_rto");
    };
  };
  const auto read_initial_rto = [&p](const Value& value) {
    p.initial_rto = value.time(1us, 1s);
    if (p.initial_rto > p.max_rto) value.fail("it is above max_rto");
  };
  const auto with_shortest_first = [&p](Field field) {
    return only_if([&p] { return p.scheduling == kShortestFirst.name; },
                   "it has no effect unless scheduling is shortest-first", std::move(field));
  };
  const auto moves_window = [&p](Field field) {
    return only_if([&p] { return p.fixed_window_bytes == 0; },
                   "it has no effect with a fixed_window", std::move(field));
  };
  return {
      {"base", read_base},
      {"fixed_window", read_fixed_window},
      moves_window(
          {"algorithm", [&p](const Value& value) { p.algorithm = read_algorithm(value); }}),
      moves_window(number_field("epsilon", p.epsilon, 0, 1024)),
      moves_window(number_field("beta", p.beta, 0, 1)),
      moves_window(number_field("lambda", p.lambda, 0, 1)),
      moves_window(integer_field("qwnd_min", p.qwnd_min, 1, kMaxWindow)),
      moves_window(integer_field("initial_qwnd", p.initial_qwnd, 1, kMaxWindow)),
      integer_field("fwnd_max", p.fwnd_max, 1, 256),
      {"fast_start_burst", read_burst},
      integer_field("acks_per_window", p.acks_per_window, 1, 256),
      time_field("fast_start_idle", p.fast_start_idle, 0s, 3600s),
      boolean_field("skip_slow_flows", p.skip_slow_flows),
      moves_window(number_field("gamma", p.gamma, 0.01, 64)),
      time_field("omega", p.omega, 0s, 1s),
      moves_window(integer_field("fwnd_floor", p.fwnd_floor, 0, 256)),
      moves_window(boolean_field("hint_uses_min_rtt", p.hint_uses_min_rtt)),
      moves_window(integer_field("min_rtt_probes", p.min_rtt_probes, 0, 16)),
      integer_field("tx_flows", p.tx_flows, 1, kMaxFlows),
      integer_field("rx_flows", p.rx_flows, 1, kMaxFlows),
      {"average_window", read_average},
      integer_field("spraying_flows", p.spraying_flows, 0, 256),
      boolean_field("repath_on_mark", p.repath_on_mark),
      integer_field("timeouts_per_entropy", p.timeouts_per_entropy, 1, 255),
      integer_field("timeouts_per_plane", p.timeouts_per_plane, 1, 255),
      time_field("port_debounce", p.port_debounce, 0s, 10s),
      boolean_field("shed_lossy_planes", p.shed_lossy_planes),
      choice_field("sack", p.sack, {"immediate", "adaptive", "delayed", "off"}),
      {"reorder_tolerance", read_tolerance},
      boolean_field("resend_lost_retransmissions", p.resend_lost_retransmissions),
      integer_field("tail_probes", p.tail_probes, 0, 16),
      boolean_field("outage_probes", p.outage_probes),
      moves_window(boolean_field("throttle", p.throttle)),
      time_field("default_rtt", p.default_rtt, 1us, 1s),
      time_field("min_rto", p.min_rto, 1us, 1s),
      time_field("max_rto", p.max_rto, 1us, 1s),
      {"initial_rto", read_initial_rto},
      {"min_probe_delay", probe_delay_reader(p.min_probe_delay)},
      {"lossless_probe_delay", probe_delay_reader(p.lossless_probe_delay)},
      time_field("rto_offset", p.rto_offset, 0s, 1s),
      integer_field("rto_packets", p.rto_packets, 1, 256),
      integer_field("linear_timeouts", p.linear_timeouts, 0, 200),
      integer_field("max_ack_age", p.max_ack_age, 1, 65535),
      integer_field("qp_rtt_shift", p.qp_rtt_shift, 0, 8),
      integer_field("flow_rtt_shift", p.flow_rtt_shift, 0, 8),
      boolean_field("send_last", p.send_last),
      time_field("request_timeout", p.request_timeout, 0s, 3600s),
      {"shortest_first", read_shortest_first},
      {"scheduling", read_scheduling},
      with_shortest_first(
          {"short_classes", [&p](const Value& v) { p.short_classes = read_short_classes(v); }}),
      with_shortest_first(time_field("nic_queue", p.nic_queue, 0s, 1s)),
      boolean_field("prompt_worker", p.prompt_worker),
      integer_field("data_dscp", p.data_dscp, 0, kMaxDscp),
      integer_field("ack_dscp", p.ack_dscp, 0, kMaxDscp),
  };
}

void check_profile(const Profile& profile, const Value& where) {
  if (profile.max_ack_age * profile.fwnd_max >= 32768) {
    where.fail(
        "max_ack_age x fwnd_max must be below 32768, or an old acknowledgment could pass for new");
  }

  if (profile.min_rto > profile.max_rto) where.fail("min_rto is above max_rto");
  if (profile.qwnd_min > profile.tx_flows * profile.fwnd_max) {
    where.fail("qwnd_min is more than tx_flows windows of fwnd_max can hold");
  }
}

}  // namespace braid::yaml
