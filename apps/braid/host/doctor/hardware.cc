#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <grp.h>
#include <net/if.h>
#include <pwd.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>

#include "apps/braid/host/doctor/checks.h"
#include "apps/common/config/nic.h"
#include "drivers/os/format.h"
#include "drivers/port/dpdk/binding.h"
#include "drivers/port/ip/kernel_link.h"

namespace braid::cli {
namespace {

using daemon::Nic;
using daemon::nic_of;
namespace fs = std::filesystem;

constexpr uint64_t kHugeMibForDpdk = 64;
constexpr uint64_t kSocketBufferBytes = 4 << 20;
constexpr uint32_t kBestVerbsMtu = 4096;
constexpr const char* kMellanox = "0x15b3";

uint64_t number_in(const fs::path& file) {
  uint64_t number = 0;
  return absl::SimpleAtoi(read_attribute(file), &number) ? number : 0;
}

bool is_in_group(uid_t user, gid_t group) {
  const passwd* entry = getpwuid(user);
  std::array<gid_t, 1024> groups{};
  int count = groups.size();
  return entry != nullptr &&
         getgrouplist(entry->pw_name, entry->pw_gid, groups.data(), &count) >= 0 &&
         std::ranges::count(std::span(groups).first(count), group) > 0;
}

bool may_read_and_write(uid_t user, const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return false;
  const int shift = status.st_uid == user ? 6 : is_in_group(user, status.st_gid) ? 3 : 0;
  return user == 0 || ((status.st_mode >> shift) & 6) == 6;
}

std::string name_of(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry != nullptr ? entry->pw_name : std::to_string(user);
}

uint32_t mtu_of(const PortSettings& port) {
  if (port.link_mtu != 0) return port.link_mtu;
  return daemon::NicName(port.device).is_xdp() ? dpdk::kMaxXdpMtu : PortSettings().link_mtu;
}

uint32_t verbs_mtu_of(PortSettings port, uint32_t link_mtu) {
  port.link_mtu = link_mtu;
  return port.max_qp_mtu();
}

/// Zero when the device is not running.
uint32_t verbs_mtu_in_use(const DaemonSetup& setup, const device::DeviceSettings& device) {
  const auto found = setup.verbs_mtus.find(device.name);
  return found != setup.verbs_mtus.end() ? found->second : 0;
}

// Slightly overestimates the packet pool: a buffer for each descriptor and held packet, plus
// spares.
uint64_t pool_mib(const PortSettings& port) {
  constexpr uint64_t kSpareBuffers = 2048;
  constexpr uint64_t kBufferOverhead = 2048;
  const uint64_t buffers = port.queues * (2 * port.descriptors + Port::kMaxHeld + kSpareBuffers);
  return buffers * (mtu_of(port) + kBufferOverhead) >> 20;
}

/// The checks of one port.
class PortChecks {
 public:
  PortChecks(const DaemonSetup& setup, const device::DeviceSettings& device, size_t plane,
             Findings& findings)
      : setup_(setup),
        host_(setup.host),
        device_(device),
        port_(device.planes[plane].port),
        name_(format("{}:{}", device.name, plane)),
        nic_(nic_of(port_, host_)),
        findings_(findings) {}

  const Nic& nic() const { return nic_; }

  /// Returns the verbs MTU that a daemon would get now, or zero if the port is unusable.
  uint32_t check() {
    if (!nic_.pci_address.empty()) check_binding();
    if (port_.driver == Driver::kUdp || !nic_.interface.empty()) {
      check_interface();
    } else {
      check_verbs_mtu(mtu_of(port_), edit());
    }
    if (const std::optional<int> node = nic_.numa_node()) check_numa(*node);
    return verbs_mtu_;
  }

 private:
  std::string edit() const { return format("sudoedit {}", setup_.config.file); }

  void check_binding() {
    const std::string& address = nic_.pci_address;
    if (!nic_.pci) {
      findings_.fail("driver", format("{}: this host has no PCI device {}", name_, address),
                     "lspci -D -d ::0200; " + edit());
      return;
    }
    // DPDK drives Mellanox's NICs through the kernel's driver, and needs no IOMMU for them.
    const bool shared = nic_.pci->attribute("vendor") == kMellanox;
    const std::string wanted = shared ? kSharedDriver : "vfio-pci";
    const std::string driver = nic_.pci->driver();
    if (driver == wanted) {
      findings_.pass("driver", format("{}: {} is bound to {}", name_, address, driver));
    } else {
      const std::vector<std::string> interfaces = names_in(nic_.pci->directory / "net");
      findings_.fail(
          "driver",
          format("{}: {} is bound to {}, and needs {}{}", name_, address,
                 driver.empty() ? "nothing" : driver, wanted,
                 interfaces.empty() ? ""
                                    : "; the kernel will lose " + absl::StrJoin(interfaces, ", ")),
          format("sudo driverctl set-override {} {}", address, wanted));
    }
    if (!shared) {
      check_iommu();
    } else if (driver == wanted && names_in(nic_.pci->directory / "infiniband_verbs").empty()) {
      findings_.fail("driver",
                     format("{}: {} has no verbs device for DPDK to open", name_, address),
                     "sudo modprobe -a mlx5_ib ib_uverbs");
    }
  }

  void check_iommu() {
    const std::string group = nic_.pci->iommu_group();
    const bool unsafe = host_.read("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y";
    const std::string enable =
        "sudo sed -i 's/^GRUB_CMDLINE_LINUX=\"/&intel_iommu=on iommu=pt /' /etc/default/grub && "
        "sudo update-grub && sudo reboot";
    if (group.empty() && !unsafe) {
      findings_.fail("iommu",
                     format("{}: there is no IOMMU; it must also be on in the firmware", name_),
                     enable);
    } else if (group.empty() || exists(host_.path("/dev/vfio/noiommu-" + group))) {
      findings_.warn(
          "iommu",
          format("{}: with no IOMMU the NIC can reach all memory, and braidd needs root", name_),
          enable);
    } else {
      check_iommu_group(group);
    }
  }

  void check_iommu_group(const std::string& group) {
    for (const std::string& member : names_in(nic_.pci->directory / "iommu_group/devices")) {
      const std::optional<PciDevice> other = host_.pci_device(member);
      const std::string driver = other && member != nic_.pci_address ? other->driver() : "";
      if (driver.empty() || driver == "vfio-pci" || driver == "pcieport" || driver == "pci-stub") {
        continue;
      }
      findings_.fail("iommu",
                     format("{}: {} is in its IOMMU group, and bound to {}", name_, member, driver),
                     format("sudo driverctl set-override {} vfio-pci", member));
      return;
    }
    const std::string node = "/dev/vfio/" + group;
    const std::string user = name_of(setup_.user);
    if (nic_.pci->driver() == "vfio-pci" && !may_read_and_write(setup_.user, host_.path(node))) {
      findings_.fail(
          "iommu", format("{}: user {} cannot open {}", name_, user, node),
          format("echo 'SUBSYSTEM==\"vfio\", KERNEL==\"{}\", OWNER=\"{}\"' | sudo tee -a "
                 "/etc/udev/rules.d/70-braid.rules && sudo chown {} {}",
                 group, user, user, node));
      return;
    }
    findings_.pass("iommu", format("{}: IOMMU group {}", name_, group));
  }

  void check_interface() {
    const std::string& interface = nic_.interface;
    const fs::path directory = host_.path("/sys/class/net/" + interface);
    if (interface.empty() || !exists(directory)) {
      const std::string missing = interface.empty() ? "address " + port_.address.address.to_string()
                                                    : "interface " + interface;
      findings_.fail("link", format("{}: this host has no {}", name_, missing),
                     "ip -brief address; " + edit());
      return;
    }
    if ((std::strtoul(read_attribute(directory / "flags").c_str(), nullptr, 0) & IFF_UP) == 0) {
      findings_.fail("link", format("{}: {} is down", name_, interface),
                     format("sudo ip link set {} up", interface));
    }
    const auto most = static_cast<uint32_t>(number_in(directory / "mtu"));
    const std::string raise = format("sudo ip link set {} mtu {}", interface, mtu_of(port_));
    const uint32_t needed = std::max(port_.link_mtu, PortSettings::kMinLinkMtu);
    if (needed > most) {
      findings_.fail(
          "mtu", format("{}: it needs {}, and {} has {}", name_, needed, interface, most), raise);
    } else if (const uint32_t in_use = verbs_mtu_in_use(setup_, device_);
               verbs_mtu_of(port_, most) < in_use) {
      findings_.fail("mtu",
                     format("{}: braidd uses {} for verbs, which no longer fits {}'s {}", name_,
                            in_use, interface, most),
                     raise);
    } else {
      check_verbs_mtu(std::min(mtu_of(port_), most),
                      port_.link_mtu == 0 && most < mtu_of(port_) ? raise : edit());
    }
    if (port_.driver == Driver::kDpdk && nic_.pci_address.empty() &&
        !daemon::NicName(port_.device).is_xdp()) {
      check_forwarding();
    }
  }

  void check_forwarding() {
    const IpAddress& address = port_.address.address;
    if (!net::kernel_forwards(nic_.interface, address, host_.path("/proc"))) return;
    findings_.fail("forwarding",
                   format("{}: the kernel forwards a copy of all that it receives on {}", name_,
                          nic_.interface),
                   "sudo ip route add blackhole " + address.to_string());
  }

  void check_verbs_mtu(uint32_t link_mtu, const std::string& fix) {
    verbs_mtu_ = verbs_mtu_of(port_, link_mtu);
    const std::string text =
        format("{}: {} on the link, {} for verbs", name_, link_mtu, verbs_mtu_);
    const bool xdp = daemon::NicName(port_.device).is_xdp();
    if (verbs_mtu_ >= (xdp ? verbs_mtu_of(port_, dpdk::kMaxXdpMtu) : kBestVerbsMtu)) {
      findings_.pass("mtu", text);
    } else {
      findings_.warn("mtu",
                     format("{}; {} is faster, if the switches allow it", text,
                            xdp ? dpdk::kMaxXdpMtu : PortSettings().link_mtu),
                     fix);
    }
  }

  void check_numa(int node) {
    const std::string directory = format("/sys/devices/system/node/node{}", node);
    const std::string near = host_.read(directory + "/cpulist");
    const auto is_near = [&](int cpu) {
      return exists(host_.path(format("{}/cpu{}", directory, cpu)));
    };
    std::optional<int> chosen = device_.numa_node;
    if (chosen == device::DeviceSettings::kNodeOfNic) {
      chosen = nic_of(device_.planes.front().port, host_).numa_node();
    }
    const bool placed =
        chosen == node || (!device_.cpus.empty() && std::ranges::all_of(device_.cpus, is_near));
    if (placed || host_.read("/sys/devices/system/node/online") == "0") {
      findings_.pass("numa", format("{}: the NIC and its workers are on node {}", name_, node));
    } else {
      findings_.warn("numa",
                     format("{}: the NIC is on node {}, and its workers are not held to cpus {}",
                            name_, node, near),
                     format("{}   # give {} numa_node: {}", edit(), device_.name, node));
    }
  }

  const DaemonSetup& setup_;
  const Host& host_;
  const device::DeviceSettings& device_;
  const PortSettings& port_;
  const std::string name_;
  const Nic nic_;
  Findings& findings_;
  uint32_t verbs_mtu_ = 0;
};

// A running daemon has taken its pages, so they count although they are not free.
void check_hugepages(const DaemonSetup& setup, std::optional<int> node, uint64_t needed_mib,
                     Findings& findings) {
  const std::string pools = node ? format("/sys/devices/system/node/node{}/hugepages", *node)
                                 : "/sys/kernel/mm/hugepages";
  const auto pages = [&](uint64_t mib, const char* which) {
    return number_in(setup.host.path(format("{}/hugepages-{}kB/{}", pools, mib << 10, which)));
  };
  const char* counted = setup.running ? "nr_hugepages" : "free_hugepages";
  const uint64_t mib = 2 * pages(2, counted) + 1024 * pages(1024, counted);
  const std::string text =
      format("{} MiB {}{}, and the ports need {}", mib, setup.running ? "reserved" : "free",
             node ? format(" on node {}", *node) : "", needed_mib);
  if (mib >= needed_mib) {
    findings.pass("hugepages", text);
    return;
  }
  findings.fail("hugepages", text,
                format("echo {} | sudo tee {}/hugepages-2048kB/nr_hugepages",
                       pages(2, "nr_hugepages") + (needed_mib - mib + 1) / 2, pools));
}

void check_socket_buffers(const Host& host, Findings& findings) {
  const uint64_t most = number_in(host.path("/proc/sys/net/core/rmem_max"));
  if (most == 0 || most >= kSocketBufferBytes) return;
  findings.warn("buffers", "without CAP_NET_ADMIN, which the unit has, udp ports may lose bursts",
                format("sudo sysctl net.core.rmem_max={}", kSocketBufferBytes));
}

}  // namespace

void check_hardware(const DaemonSetup& setup, Findings& findings) {
  std::map<std::optional<int>, uint64_t> mib_on_node;
  bool any_pci = false;
  bool any_udp = false;
  for (const device::DeviceSettings& device : setup.config.devices) {
    uint32_t verbs_mtu = UINT32_MAX;
    for (size_t plane = 0; plane < device.planes.size(); ++plane) {
      PortChecks checks(setup, device, plane, findings);
      verbs_mtu = std::min(verbs_mtu, checks.check());
      const Nic& nic = checks.nic();
      any_pci |= !nic.pci_address.empty();
      if (device.planes[plane].port.driver == Driver::kUdp) {
        any_udp = true;
      } else {
        mib_on_node[nic.numa_node()] += pool_mib(device.planes[plane].port);
      }
    }
    // The daemon reads its links' MTUs only when it starts.
    if (const uint32_t in_use = verbs_mtu_in_use(setup, device);
        in_use != 0 && in_use < verbs_mtu) {
      findings.warn("mtu",
                    format("{}: braidd uses {} for verbs, and would use {} after a restart",
                           device.name, in_use, verbs_mtu),
                    kRestart);
    }
  }
  if (any_udp) check_socket_buffers(setup.host, findings);
  if (!setup.config.dpdk.hugepages.value_or(any_pci)) {
    findings.pass("hugepages", "these ports need none");
    return;
  }
  for (const auto& [node, mib] : mib_on_node) {
    check_hugepages(setup, node, kHugeMibForDpdk + mib, findings);
  }
}

}  // namespace braid::cli
