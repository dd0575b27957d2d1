#include "apps/braidd/node/node.h"

#include <absl/strings/str_join.h>
#include <fnmatch.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

namespace braid::daemon {
namespace {

using device::DeviceSettings;

std::set<std::string> changed_keys(const Config& running, const Config& fresh) {
  std::vector<std::pair<std::string, std::string>> different;
  std::ranges::set_symmetric_difference(running.written, fresh.written,
                                        std::back_inserter(different));
  std::set<std::string> keys;
  for (const auto& [key, value] : different) keys.insert(key);
  return keys;
}

bool has_same_devices(const Config& running, const Config& fresh) {
  return std::ranges::equal(running.devices, fresh.devices, [](const auto& a, const auto& b) {
    return a.name == b.name && a.planes.size() == b.planes.size();
  });
}

// Profiles depend on `idle`, and an engine copies two of the default profile's values at its start.
bool can_take_profiles(const DeviceSettings& running, const DeviceSettings& fresh) {
  const Profile& before = running.profiles.front().profile;
  const Profile& after = fresh.profiles.front().profile;
  return running.idle == fresh.idle && before.ack_dscp == after.ack_dscp &&
         before.rx_flows == after.rx_flows;
}

bool matches(const std::string& key, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, key.c_str(), 0) == 0; });
}

// Sets a port's faults only if the file has changed them, so that faults set by a command stay.
void apply_faults(const Config& fresh, const std::set<std::string>& changed, Node& node) {
  const bool forbidden = changed.contains("allow_faults") && !fresh.allow_faults;
  for (size_t index = 0; index < fresh.devices.size(); ++index) {
    for (size_t plane = 0; plane < fresh.devices[index].planes.size(); ++plane) {
      const std::string prefix = fmt::format("devices[{}].ports[{}].faults.", index, plane);
      const auto first = changed.lower_bound(prefix);
      if (!forbidden && (first == changed.end() || !first->starts_with(prefix))) continue;
      node.faults.set_standing(node.devices[index], plane,
                               fresh.devices[index].planes[plane].faults);
    }
  }
}

}  // namespace

void apply_daemon_settings(const Config& config, Node& node) {
  node.metrics.listen(config.metrics);
  spdlog::set_level(config.log_level);
  node.config.metrics = config.metrics;
  node.config.log_level = config.log_level;
  node.config.allow_faults = config.allow_faults;
  if (!config.allow_faults && node.faults.hold()) node.faults.set_hold(std::nullopt);
}

Reloaded reload(Node& node) {
  Config& running = node.config;
  const Config fresh = load_config(running.file);
  const std::set<std::string> changed = changed_keys(running, fresh);
  const bool same_devices = has_same_devices(running, fresh);
  const bool takes_profiles = can_take_profiles(running.devices.front(), fresh.devices.front());

  apply_daemon_settings(fresh, node);
  if (same_devices) apply_faults(fresh, changed, node);
  const auto first_profile = changed.lower_bound("profiles[");
  const bool new_profiles =
      first_profile != changed.end() && first_profile->starts_with("profiles[");
  for (size_t index = 0; index < node.devices.size(); ++index) {
    device::Device& device = node.devices[index];
    if (same_devices) {
      device.set_qp_times(fresh.devices[index].qp_timeout, fresh.devices[index].brnr_backoff);
    }
    if (takes_profiles && new_profiles) device.set_profiles(fresh.devices.front().profiles);
  }

  const auto was_applied = [&](const std::string& key) {
    if (key.starts_with("profiles[")) return takes_profiles;
    if (matches(key, {"devices*.qp_timeout", "devices*.brnr_backoff", "devices*.faults.*"})) {
      return same_devices && !key.ends_with(".seed");
    }
    return matches(key, {"log_level", "allow_faults", "trust_users", "metrics.*"});
  };
  Reloaded outcome;
  for (const std::string& key : changed) {
    (was_applied(key) ? outcome.applied : outcome.need_restart).push_back(key);
  }
  for (const std::string& key : outcome.applied) {
    running.written.erase(key);
    if (fresh.written.contains(key)) running.written[key] = fresh.written.at(key);
  }
  spdlog::info("reloaded {}; changed: {}", running.file,
               outcome.applied.empty() ? "nothing" : absl::StrJoin(outcome.applied, ", "));
  if (!outcome.need_restart.empty()) {
    // After a signal the log is the only answer, so this is said at any level.
    spdlog::log(std::max(spdlog::level::warn, fresh.log_level), "only a restart can change {}",
                absl::StrJoin(outcome.need_restart, ", "));
  }
  return outcome;
}

}  // namespace braid::daemon
