#include "drivers/port/dpdk/binding.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <linux/bpf.h>
#include <rte_ether.h>
#include <sys/mman.h>

#include "drivers/os/host.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/ip/kernel_link.h"

namespace braid::dpdk {
namespace {

namespace fs = std::filesystem;
using Kind = Binding::Kind;

// The kernel's header before each frame of a packet ring, with Ethernet's own and a VLAN tag.
constexpr uint32_t kRingFrameOverhead = 84;

// The driver takes the frames to be back to back, so a block must be whole frames and whole pages.
constexpr uint32_t kRingFrameUnit = 256;
constexpr uint32_t kFramesPerBlock = 16;
constexpr uint32_t kFewestRingFrames = 64;

bool is_bifurcated(const fs::path& device) {
  return link_target(device / "driver") == kSharedDriver;
}

std::optional<std::string> argument(const std::string& devargs, const std::string& key) {
  const std::string prefix = key + '=';
  for (absl::string_view each : absl::StrSplit(devargs, ',')) {
    if (absl::ConsumePrefix(&each, prefix)) return std::string(each);
  }
  return std::nullopt;
}

void add_default(std::string& devargs, const std::string& key, size_t value) {
  if (!argument(devargs, key)) absl::StrAppend(&devargs, ",", key, "=", value);
}

// The driver locks its rings, which counts against RLIMIT_MEMLOCK for an ordinary user.
bool may_lock(size_t bytes) {
  void* trial = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

void add_ring_geometry(std::string& devargs, const PortSettings& settings) {
  if (argument(devargs, "framesz") || argument(devargs, "blocksz")) return;
  const size_t frames_per_block = kFramesPerBlock * (getpagesize() / 4096);
  const size_t frame = RTE_ALIGN_CEIL(settings.link_mtu + kRingFrameOverhead, kRingFrameUnit);
  size_t frames = RTE_ALIGN_CEIL(size_t{settings.descriptors}, frames_per_block);
  while (frames > std::max<size_t>(kFewestRingFrames, frames_per_block) &&
         !may_lock(2 * frames * frame)) {
    frames -= frames_per_block;
  }
  add_default(devargs, "framesz", frame);
  add_default(devargs, "blocksz", frame * frames_per_block);
  add_default(devargs, "framecnt", frames);
}

Binding attach_virtual(std::string devargs, const PortSettings& settings) {
  const bool vhost = devargs.starts_with("net_vhost");
  const bool virtio = devargs.starts_with("net_virtio_user");
  if (vhost || virtio) add_default(devargs, "queues", settings.queues);
  Binding binding{Kind::kVirtual, devargs};
  // With their roles reversed, the two drivers reconnect by themselves.
  if (argument(devargs, vhost ? "client" : "server").value_or("0") != "0") return binding;
  if (vhost) binding.listens_at = argument(devargs, "iface").value_or("");
  if (virtio) binding.connects_to = argument(devargs, "path").value_or("");
  return binding;
}

Binding attach_vdev(std::string devargs, const PortSettings& settings) {
  const bool packet = devargs.starts_with("net_af_packet");
  if (!packet && !devargs.starts_with("net_af_xdp")) return attach_virtual(devargs, settings);
  const std::optional<std::string> interface = argument(devargs, "iface");
  if (interface.value_or("").empty()) {
    throw std::runtime_error(
        format("device {} names no interface; add iface=NAME", settings.device));
  }
  add_default(devargs, packet ? "qpairs" : "queue_count", settings.queues);
  if (packet) add_ring_geometry(devargs, settings);
  return {packet ? Kind::kAfPacket : Kind::kAfXdp, devargs, *interface};
}

// A name is taken for an interface's unless it looks like DPDK's: net_*, an old alias, or BUS:NAME.
bool names_an_interface(const std::string& name) {
  if (if_nametoindex(name.c_str()) != 0) return true;
  return name.size() < IF_NAMESIZE && !absl::StrContains(name, ':') && !name.starts_with("net_") &&
         !name.starts_with("eth_") && !name.starts_with("virtio_user");
}

}  // namespace

Binding binding_of(const PortSettings& settings, const fs::path& sysfs) {
  const std::string name = settings.device.substr(0, settings.device.find(','));
  const std::string arguments = settings.device.substr(name.size());
  const auto over_socket = [&](const std::string& driver, const std::string& interface) {
    return attach_vdev(format("net_{0}_{1},iface={1}{2}", driver, interface, arguments), settings);
  };

  if (const std::string pci = full_pci_address(name); !pci.empty()) {
    const fs::path device = sysfs / "bus/pci/devices" / pci;
    if (!exists(device))
      throw std::runtime_error(format(
          "this host has no PCI device {}; give the port a device that `lspci -D` shows", pci));
    // A switchdev NIC also lists its representors here, whose names sort after its own.
    const std::vector<std::string> names = names_in(device / "net");
    return {Kind::kPci, pci + arguments, is_bifurcated(device) && !names.empty() ? names[0] : ""};
  }
  for (const std::string driver : {"af_packet", "af_xdp"}) {
    if (name.starts_with(driver + ':')) return over_socket(driver, name.substr(driver.size() + 1));
  }
  if (!names_an_interface(name)) return attach_vdev(settings.device, settings);

  const fs::path device = sysfs / "class/net" / name / "device";
  const std::string pci = full_pci_address(link_target(device));
  if (!pci.empty() && is_bifurcated(device)) return {Kind::kPci, pci + arguments, name};
  return over_socket("af_packet", name);
}

// Rounded up, because several NICs use only whole KiB of a receive buffer.
uint32_t buffer_room(const PortSettings& settings, Kind kind) {
  constexpr uint32_t kFraming = RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN;
  const uint32_t kernel_headroom = kind == Kind::kAfXdp ? XDP_PACKET_HEADROOM : 0;
  const uint32_t bytes = kernel_headroom + settings.link_mtu + kFraming + RTE_CACHE_LINE_SIZE;
  return std::max<uint32_t>(RTE_ALIGN_CEIL(bytes, 1024), 2048);  // The least that AF_XDP takes.
}

uint32_t choose_mtu(const PortSettings& settings) {
  const Binding binding = binding_of(settings);
  const uint32_t usual = PortSettings().link_mtu;
  if (binding.interface.empty()) return settings.link_mtu != 0 ? settings.link_mtu : usual;

  const net::KernelLink link(binding.interface);
  const bool xdp_limits = binding.kind == Kind::kAfXdp && link.mtu() > kMaxXdpMtu;
  const uint32_t most = xdp_limits ? kMaxXdpMtu : link.mtu();
  const uint32_t mtu = settings.link_mtu != 0 ? settings.link_mtu : std::min(usual, most);
  if (mtu <= most && mtu >= PortSettings::kMinLinkMtu) return mtu;
  if (xdp_limits)
    throw std::runtime_error(
        format("af_xdp takes an MTU of at most {}; lower the port's mtu", most));
  throw std::runtime_error(format("{0} has an MTU of {1}; run `ip link set {0} mtu {2}`",
                                  link.name(), most, std::max(mtu, PortSettings::kMinLinkMtu)));
}

}  // namespace braid::dpdk
