#include "apps/braid/lab/plan.h"

#include <absl/strings/match.h>

#include <nlohmann/json.hpp>

#include "apps/common/config/daemon_config.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/port/dpdk/binding.h"
#include "drivers/port/udp/socket.h"
#include "transport/wire/format.h"

namespace braid::cli {
namespace {

constexpr int kMaxDraws = 16;
constexpr uint32_t kMinIpv6Mtu = 1280;

// Whether another lab on the udp wire has drawn the same network.
bool is_taken(const std::string& address) {
  return !udp::Socket({.address = *IpPrefix::parse(address)}, kRoceUdpPort).is_open();
}

// JSON's strings are YAML's too.
std::string quoted(const std::string& text) { return nlohmann::json(text).dump(); }

}  // namespace

LabPlan::LabPlan(LabOptions options, std::filesystem::path directory)
    : options_(std::move(options)), directory_(std::move(directory)), network_(secure_random()) {
  if (!options_.settings.empty()) {
    settings_ = yaml::Value::load(options_.settings, yaml::Value::Empty::kAllowed);
  }
  if (options_.encapsulation != "udp" && options_.wire != "vhost") {
    throw UsageError("--encapsulation ethernet is for --wire vhost");
  }
  if (options_.devices * options_.plane_count() > wire::kMaxPlanes) {
    throw UsageError(format("--devices times --planes is at most {}", wire::kMaxPlanes));
  }
  if (options_.routed()) {
    if (options_.devices > 1) throw UsageError("a node on the routed wire has one device");
    if (options_.nodes > LabFabric::kMaxNodes) {
      throw UsageError(format("the routed wire joins at most {} nodes", LabFabric::kMaxNodes));
    }
    if (options_.ipv6 && options_.mtu < kMinIpv6Mtu) {
      throw UsageError(format("Linux routes IPv6 only on an MTU of {} or more", kMinIpv6Mtu));
    }
    return;
  }
  if (options_.spines || options_.link_rate) {
    throw UsageError("--spines and --link-rate are for --wire routed");
  }
  if (options_.wire == "udp") {
    if (options_.ipv6) throw UsageError("the udp wire has no IPv6, whose loopback is one address");
    for (int draw = 0; draw < kMaxDraws && is_taken(address(0)); ++draw) network_ = secure_random();
    return;
  }
  if (options_.nodes != 2) {
    throw UsageError("the vhost wire joins exactly 2 nodes; --wire udp joins any number");
  }
  if (directory_.string().find_first_of(",=") != std::string::npos) {
    throw UsageError("DPDK cannot use a lab directory with ',' or '=' in its path; set BRAID_LAB");
  }
}

std::string LabPlan::address(uint32_t node, uint32_t plane) const {
  if (options_.routed()) return fabric_.node_address(plane, node);
  if (options_.ipv6)
    return format("fd00:{:x}:{:x}::{:x}", network_ % 0xffff + 1, plane + 1, node + 1);
  const uint32_t first_subnet = (network_ >> 16) % (256 / wire::kMaxPlanes) * wire::kMaxPlanes;
  return format("127.{}.{}.{}", 2 + network_ % 250, first_subnet + plane, node + 1);
}

bool LabPlan::uses_vhost(const std::string& config) {
  return absl::StrContains(config, "/plane0.vhost");
}

std::string LabPlan::driver(uint32_t node, uint32_t plane) const {
  if (options_.wire == "udp") return "udp";
  if (options_.routed()) {
    return format("dpdk\n        device: {}\n        gateway: {}", LabFabric::node_interface(plane),
                  quoted(fabric_.gateway(plane, node)));
  }
  const std::string socket = directory_ / format("plane{}.vhost", plane);
  return format("dpdk\n        device: {}\n        descriptors: {}\n        encapsulation: {}",
                quoted(dpdk::vhost_wire_device(node, plane, socket)), dpdk::kVhostWireRing,
                options_.encapsulation);
}

std::string LabPlan::port(uint32_t node, uint32_t plane) const {
  const std::string subnet = format("{}/{}", address(node, plane), options_.ipv6 ? 64 : 24);
  return format(
      "      - driver: {}\n"
      "        address: {}\n"
      "        plane_prefix: {}\n"
      "        mtu: {}\n"
      "        faults: {{seed: {}}}\n",
      driver(node, plane), subnet, options_.routed() ? fabric_.plane_prefix(plane) : subnet,
      options_.mtu, 1 + node * wire::kMaxPlanes + plane);
}

std::string LabPlan::config(uint32_t node, const std::filesystem::path& socket) const {
  std::string text = format("socket: {}\nallow_faults: true\ndevices:\n", quoted(socket.string()));
  const uint32_t planes = options_.plane_count();
  for (uint32_t device = 0; device < options_.devices; ++device) {
    text += format("  - name: braid{}\n    workers: {}\n    ports:\n", device, options_.workers);
    for (uint32_t plane = 0; plane < planes; ++plane) text += port(node, device * planes + plane);
  }
  if (!settings_) return text;
  // The daemon would find the same faults, but could not name their lines in the user's file.
  daemon::read_config(settings_->with_entries(text));
  return settings_->block_text() + text;
}

}  // namespace braid::cli
