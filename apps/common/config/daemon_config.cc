#include "apps/common/config/daemon_config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <grp.h>
#include <sched.h>

#include <algorithm>

#include "apps/common/config/nic.h"
#include "braid/verbs.h"
#include "drivers/channel/protocol.h"
#include "drivers/config/profile.h"
#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid::daemon {
namespace {

using device::DeviceSettings;
using device::PlaneSettings;
using device::ProfileRule;
using yaml::kRequired;
using yaml::Value;

constexpr size_t kMaxDevices = DeviceSet().size();
constexpr size_t kMaxProfiles = 64;
constexpr size_t kMaxJobSockets = 64;
constexpr size_t kMaxListed = 1024;
constexpr Nanos kLongestBackoff = wire::backoff_time(wire::kMaxBackoffCode);

std::string read_name(const Value& value, size_t longest) {
  std::string name = value.text();
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  if (name.empty() || name.size() > longest || !std::ranges::all_of(name, allowed)) {
    value.fail(format("a name is 1 to {} letters, digits, '_' and '-'", longest));
  }
  return name;
}

IpPrefix read_destination(const Value& value, const std::vector<ProfileRule>& rules) {
  const IpPrefix prefix = value.prefix();
  const auto same = [&](const IpPrefix& other) {
    return other.bits == prefix.bits && other.contains(prefix.address);
  };
  for (const ProfileRule& rule : rules) {
    if (std::ranges::any_of(rule.destinations, same)) {
      value.fail(format("the profile {} has this destination too", rule.profile.name));
    }
  }
  return prefix;
}

// A short IPv6 prefix holds the IPv4 addresses too, in their mapped form.
void require_reachable(const Value& destination, const Config& config) {
  const IpPrefix prefix = destination.prefix();
  for (const DeviceSettings& device : config.devices) {
    const IpAddress& own = device.planes.front().port.address.address;
    if (own.is_v4() == prefix.address.is_v4() || prefix.contains(own)) return;
  }
  destination.fail(format("no device has an IPv{} address", prefix.address.is_v4() ? 4 : 6));
}

// Appends the profile's destinations to `destinations`, to be checked once the devices are known.
void read_profile(const Value& value, const HostTiming& host, std::vector<ProfileRule>& rules,
                  std::vector<Value>& destinations) {
  ProfileRule rule{*builtin_profile("default", host)};
  std::string name;
  std::vector<yaml::Field> fields = yaml::profile_fields(rule.profile, host);
  const auto read_own_name = [&](const Value& v) {
    name = read_name(v, BRAID_MAX_PROFILE_NAME - 1);
    if (builtin_profile(absl::AsciiStrToLower(name), host)) absl::AsciiStrToLower(&name);
    if (absl::EqualsIgnoreCase(name, "fixed_window")) v.fail("the built-in one is fixed-window");
    if (std::ranges::count(rules, name, [](const auto& each) { return each.profile.name; }) > 0) {
      v.fail("another profile has this name");
    }
    rule.profile = builtin_profile(name, host).value_or(rule.profile);
  };
  fields.insert(fields.begin(), {"name", read_own_name, kRequired});
  fields.push_back({"destinations", [&](const Value& v) {
                      for (const Value& each : v.list(0, kMaxListed)) {
                        rule.destinations.push_back(read_destination(each, rules));
                        destinations.push_back(each);
                      }
                    }});
  value.read(fields);
  yaml::check_profile(rule.profile, value);
  // A scenario may switch congestion control off to see what happens. A real network may not.
  const Profile& profile = rule.profile;
  if (profile.algorithm == nullptr && profile.fixed_window_bytes == 0 &&
      (profile.epsilon < 1 || std::min(profile.beta, profile.lambda) < 0.125F)) {
    value.fail("with no algorithm, epsilon must be at least 1, and beta and lambda at least 0.125");
  }
  rule.profile.name = name;
  rules.push_back(std::move(rule));
}

// Adds `default` and `baseline` unless the file defines them, and moves both to the front. The
// other built-in profiles exist only if the file names them, because any program may choose any
// profile, and those can take bandwidth from other jobs.
void complete_profiles(const HostTiming& host, std::vector<ProfileRule>& rules) {
  for (const char* name : {"baseline", "default"}) {
    const auto named = [name](const ProfileRule& rule) { return rule.profile.name == name; };
    if (std::ranges::none_of(rules, named)) rules.push_back({*builtin_profile(name, host)});
    const auto found = std::ranges::find_if(rules, named);
    std::rotate(rules.begin(), found, found + 1);
  }
}

void require_unique(const Value& where, const PortSettings& port, const Config& config) {
  for (const DeviceSettings& device : config.devices) {
    for (const PlaneSettings& other : device.planes) {
      if (port.driver == Driver::kDpdk && other.port.driver == Driver::kDpdk &&
          NicName(port.device).clashes_with(NicName(other.port.device))) {
        where.fail("another port has this device");
      }
      if (port.driver == Driver::kUdp && other.port.address.address == port.address.address &&
          (port.device.empty() || other.port.device.empty() || other.port.device == port.device)) {
        where.fail("udp ports with the same address must each name an interface of their own");
      }
      // The planes of one device may all have the same address.
      if (&device != &config.devices.back() && other.port.address.address == port.address.address) {
        where.fail(format("{} has this address too", device.name));
      }
    }
  }
}

// A pinned worker never yields, so two on one core would starve each other.
void require_own_cpus(const Value& where, const Config& config) {
  const DeviceSettings& last = config.devices.back();
  for (const DeviceSettings& other : config.devices) {
    const auto shared = std::ranges::find_first_of(last.cpus, other.cpus);
    if (&other == &last || shared == last.cpus.end()) continue;
    where.fail(format("{} has a worker on cpu {} too", other.name, *shared));
  }
}

void require_like_first(const Value& where, const PlaneSettings& plane, const PortSettings& first) {
  const IpAddress& gid = first.address.address;
  if (plane.port.address.address.is_v4() != gid.is_v4()) {
    where.fail("a device's ports are all IPv4 or all IPv6");
  }
  if ((plane.port.ether_type == 0) != (first.ether_type == 0)) {
    where.fail("a device's ports all have the same encapsulation");
  }
  // Peers derive a port's address from the GID and the plane's prefix. If the result were not this
  // port's address, their flows would leave on one plane for an address on another.
  const IpAddress expected = plane.plane_prefix ? plane.plane_prefix->rebase(gid) : gid;
  if (expected == plane.port.address.address) return;
  where.fail(
      format("peers would look for this port at {}; {}", expected.to_string(),
             plane.plane_prefix ? "give it the first port's host part" : "give it a plane_prefix"));
}

std::vector<int> read_cpus(const Value& value) {
  std::vector<int> cpus;
  for (const Value& each : value.is_scalar() ? std::vector{value} : value.list(1, kMaxListed)) {
    const std::optional<std::vector<int>> listed = parse_ranges(each.text());
    if (!listed) each.fail("expected cores, such as 2-5,8");
    for (const int cpu : *listed) {
      if (std::ranges::count(cpus, cpu) > 0) each.fail(format("cpu {} is there twice", cpu));
      cpus.push_back(cpu);
    }
  }
  if (cpus.size() > channel::kMaxWorkers) {
    value.fail(format("a device has at most {} workers", channel::kMaxWorkers));
  }
  return cpus;
}

std::bitset<64> read_dscps(const Value& value) {
  std::bitset<64> dscps;
  for (const Value& each : value.is_scalar() ? std::vector{value} : value.list(0, kMaxListed)) {
    const std::optional<std::vector<int>> listed = parse_ranges(each.text());
    if (!listed || std::cmp_greater_equal(std::ranges::max(*listed), dscps.size())) {
      each.fail("expected DSCPs from 0 to 63, such as 24-26,32");
    }
    for (const int dscp : *listed) dscps.set(dscp);
  }
  return dscps;
}

gid_t read_group(const Value& value) {
  const std::string name = value.text();
  if (!name.empty() && std::ranges::all_of(name, absl::ascii_isdigit)) {
    return value.integer(0, UINT32_MAX - 1);
  }
  const group* found = getgrnam(name.c_str());
  if (found == nullptr) value.fail("this host has no such group");
  return found->gr_gid;
}

void read_device(const Value& value, const PlaneSettings& plane_defaults, Config& config) {
  DeviceSettings& device = config.devices.back();
  const auto read_own_name = [&](const Value& v) {
    const std::string name = read_name(v, IBV_SYSFS_NAME_MAX - 1);
    if (std::ranges::count(config.devices, name, &DeviceSettings::name) > 0) {
      v.fail("another device has this name");
    }
    device.name = name;
  };
  const auto read_ports = [&](const Value& ports) {
    for (const Value& each : ports.list(1, wire::kMaxPlanes)) {
      const PlaneSettings plane = read_port(each, plane_defaults);
      require_unique(each, plane.port, config);
      if (!device.planes.empty()) require_like_first(each, plane, device.planes.front().port);
      device.planes.emplace_back(plane).port.queues = device.workers;
    }
  };
  const auto require_unplaced = [&](const Value& v) {
    if (!device.cpus.empty()) v.fail("a device has only one of cpu, cpus and numa_node");
  };
  const auto read_own_cpus = [&](const Value& v) {
    require_unplaced(v);
    device.cpus = read_cpus(v);
    device.workers = device.cpus.size();
  };
  const auto read_numa_node = [&](const Value& v) {
    require_unplaced(v);
    const bool automatic = absl::AsciiStrToLower(v.text()) == "auto";
    if (!automatic && !parse_number(v.text())) v.fail("expected auto, or a node's number");
    device.numa_node =
        automatic ? DeviceSettings::kNodeOfNic : static_cast<int>(v.integer(0, 1023));
  };
  const auto read_workers = [&](const Value& v) {
    device.workers = v.integer(1, channel::kMaxWorkers);
    if (!device.cpus.empty() && device.cpus.size() != device.workers) {
      v.fail("list one core for each worker under cpus");
    }
  };
  value.read({
      {"name", read_own_name, kRequired},
      {"group", [&](const Value& v) { config.groups[device.name] = read_group(v); }},
      {"cpu", [&](const Value& v) { device.cpus.emplace_back(v.integer(0, CPU_SETSIZE - 1)); }},
      {"cpus", read_own_cpus},
      {"numa_node", read_numa_node},
      {"workers", read_workers},
      rate_field("capacity", device.capacity_gbps),
      yaml::time_field("hrnr_backoff", device.hrnr_backoff, 10us, kLongestBackoff),
      yaml::time_field("brnr_backoff", device.brnr_backoff, 10us, kLongestBackoff),
      yaml::time_field("qp_timeout", device.qp_timeout, 1us, 3600s),
      {"allowed_dscps", [&](const Value& v) { device.allowed_dscps = read_dscps(v); }},
      {"ports", read_ports, kRequired},
  });
  require_own_cpus(value, config);
}

void read_dpdk(const Value& value, Config& config) {
  const auto has_dpdk_port = [](const DeviceSettings& device) {
    return std::ranges::any_of(device.planes,
                               [](const auto& plane) { return plane.port.driver != Driver::kUdp; });
  };
  if (std::ranges::none_of(config.devices, has_dpdk_port)) value.fail("no port uses DPDK");
  dpdk::EalSettings& settings = config.dpdk;
  const auto read_arguments = [&](const Value& v) {
    for (const Value& each : v.list(0, kMaxListed)) settings.extra_arguments.push_back(each.text());
  };
  value.read({
      yaml::boolean_field("hugepages", settings.hugepages),
      {"eal_arguments", read_arguments},
  });
}

std::string read_socket_path(const Value& value) {
  std::string path = value.text();
  if (path.empty() || path.size() > channel::kMaxSocketPath) {
    value.fail(format("a socket's path has 1 to {} characters", channel::kMaxSocketPath));
  }
  return path;
}

void read_job_socket(const Value& value, Config& config) {
  JobSocket socket;
  const auto read_path = [&](const Value& v) {
    socket.path = read_socket_path(v);
    if (socket.path == config.socket ||
        std::ranges::count(config.job_sockets, socket.path, &JobSocket::path) > 0) {
      v.fail("another socket has this path");
    }
  };
  const auto read_devices = [&](const Value& v) {
    for (const Value& each : v.list(1, kMaxDevices)) {
      const auto found = std::ranges::find(config.devices, each.text(), &DeviceSettings::name);
      if (found == config.devices.end()) each.fail("no device has this name");
      socket.devices.set(found - config.devices.begin());
    }
  };
  value.read({{"path", read_path, kRequired}, {"devices", read_devices, kRequired}});
  config.job_sockets.push_back(socket);
}

MetricsSettings read_metrics(const Value& value) {
  MetricsSettings metrics;
  value.read({
      {"port", [&](const Value& v) { metrics.port = v.integer(1, UINT16_MAX); }, kRequired},
      {"address", [&](const Value& v) { metrics.address = v.address(); }},
  });
  return metrics;
}

}  // namespace

Config read_config(const Value& root) {
  Config config;
  DeviceSettings device_defaults;
  PlaneSettings plane_defaults;
  const auto read_job_sockets = [&](const Value& v) {
    for (const Value& each : v.list(0, kMaxJobSockets)) read_job_socket(each, config);
  };
  const auto read_user_share = [&](const Value& v) {
    config.user_share = v.probability();
    if (config.user_share < 0.01) v.fail("it is at least 1%");
  };
  const auto read_log_level = [&](const Value& v) {
    const size_t index = v.one_of({"debug", "info", "warning", "error"});
    config.log_level = static_cast<spdlog::level::level_enum>(spdlog::level::debug + index);
  };
  std::vector<Value> destinations;
  const auto read_profiles = [&](const Value& v) {
    for (const Value& each : v.list(0, kMaxProfiles)) {
      read_profile(each, timing_of(device_defaults.idle), device_defaults.profiles, destinations);
    }
  };
  const auto read_devices = [&](const Value& v) {
    complete_profiles(timing_of(device_defaults.idle), device_defaults.profiles);
    plane_defaults.port.interrupts = device_defaults.idle == device::Idle::kAdaptive;
    for (const Value& each : v.list(1, kMaxDevices)) {
      config.devices.push_back(device_defaults);
      read_device(each, plane_defaults, config);
    }
  };
  root.read({
      {"socket", [&](const Value& v) { config.socket = read_socket_path(v); }},
      {"log_level", read_log_level},
      yaml::choice_field("idle", device_defaults.idle, {"adaptive", "spin"}),
      yaml::integer_field("udp_port", plane_defaults.port.udp_port, 1, UINT16_MAX),
      yaml::boolean_field("allow_faults", config.allow_faults),
      {"trust_users", [](const Value& v) { v.boolean(); }},  // Is in stored files; does nothing.
      {"user_share", read_user_share},
      {"metrics", [&](const Value& v) { config.metrics = read_metrics(v); }},
      {"profiles", read_profiles},
      {"devices", read_devices, kRequired},
      {"dpdk", [&](const Value& v) { read_dpdk(v, config); }},
      {"job_sockets", read_job_sockets},
  });
  for (const Value& each : destinations) require_reachable(each, config);
  config.written = written_in(root);
  return config;
}

Config load_config(const std::string& file) {
  Config config = read_config(Value::load(file));
  config.file = std::filesystem::absolute(file).lexically_normal();
  return config;
}

}  // namespace braid::daemon
