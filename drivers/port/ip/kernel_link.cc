#include "drivers/port/ip/kernel_link.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>

#include <fstream>
#include <memory>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/port/ip/endpoint.h"

namespace braid::net {
namespace {

// Connecting a UDP socket only looks the route up. IPv6 first looks for a source address, and the
// kernel may have none, so the socket is bound to `address` too.
bool has_blackhole_route(const IpAddress& address) {
  const Endpoint to = Endpoint::of(address, 0);
  const Fd probe(socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool has_source =
      address.is_v4() || (try_option(probe.get(), IPPROTO_IPV6, IPV6_FREEBIND, 1) &&
                          bind(probe.get(), &to.any, to.size()) == 0);
  return has_source && connect(probe.get(), &to.any, to.size()) != 0 && errno == EINVAL;
}

}  // namespace

// IPv6 has a setting for each interface too, but forwards by the one for all.
bool kernel_forwards(const std::string& interface, const IpAddress& address,
                     const std::string& proc) {
  const auto is_set = [&](const char* family, const std::string& scope, const char* name) {
    int value = 0;
    std::ifstream(format("{}/sys/net/{}/conf/{}/{}", proc, family, scope, name)) >> value;
    return value != 0;
  };
  const bool forwarding = address.is_v4() ? is_set("ipv4", interface, "forwarding")
                                          : is_set("ipv6", "all", "forwarding") &&
                                                !is_set("ipv6", interface, "disable_ipv6");
  return forwarding && !KernelLink::name_with(address) && !has_blackhole_route(address);
}

std::optional<std::string> KernelLink::name_with(const IpAddress& address) {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const auto* own = reinterpret_cast<const Endpoint*>(each->ifa_addr);
    if (own == nullptr || own->any.sa_family != (address.is_v4() ? AF_INET : AF_INET6)) continue;
    // The loopback interface lists one address, and answers to all of 127.0.0.0/8.
    if (address.is_loopback() ? (each->ifa_flags & IFF_LOOPBACK) != 0 : own->address() == address) {
      return each->ifa_name;
    }
  }
  return std::nullopt;
}

KernelLink::KernelLink(std::string name, Fixed fixed)
    : name_(std::move(name)),
      socket_(checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")),
      fixed_(fixed) {
  if (name_.size() >= IF_NAMESIZE || !ask(SIOCGIFFLAGS)) {
    throw std::runtime_error(format(
        "this host has no interface {}; give the port a device that `ip link` shows", name_));
  }
  first_index_ = ask(SIOCGIFINDEX).value_or(ifreq{}).ifr_ifindex;
  first_mac_ = mac();
}

std::optional<ifreq> KernelLink::ask(unsigned long request, void* details) const {
  ifreq answer{};
  name_.copy(answer.ifr_name, sizeof answer.ifr_name - 1);
  answer.ifr_data = static_cast<char*>(details);
  return ioctl(socket_.get(), request, &answer) == 0 ? std::optional(answer) : std::nullopt;
}

MacAddress KernelLink::mac() const {
  ifreq answer = ask(SIOCGIFHWADDR).value_or(ifreq{});
  return load<MacAddress>(bytes_of(answer.ifr_hwaddr.sa_data).data());
}

bool KernelLink::is_removed() const {
  if (!removed_ && ask(SIOCGIFINDEX).value_or(ifreq{}).ifr_ifindex != first_index_) {
    removed_ = true;
    spdlog::error("{} was removed, and its link stays down; restart braidd once it is back", name_);
  }
  return removed_;
}

// An interface that is being removed reports no MAC address, which is not logged as a new one.
bool KernelLink::has_another_mac() const {
  const bool other = mac() != first_mac_;
  if (!std::exchange(other_mac_, other) && other && !is_removed()) {
    spdlog::error("{} has a new MAC address, so its link is down; restart braidd", name_);
  }
  return other;
}

bool KernelLink::is_up() const {
  if (fixed_ != Fixed::kNothing && is_removed()) return false;
  if (fixed_ == Fixed::kIndexAndMac && has_another_mac()) return false;
  return (ask(SIOCGIFFLAGS).value_or(ifreq{}).ifr_flags & IFF_RUNNING) != 0;
}

uint32_t KernelLink::mtu() const { return ask(SIOCGIFMTU).value_or(ifreq{}).ifr_mtu; }

// Asks ethtool, because /sys shows the interfaces of the namespace that mounted it.
uint32_t KernelLink::gbps() const {
  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  if (!ask(SIOCETHTOOL, &driver) || !ask(SIOCETHTOOL, &settings)) return 0;
  const auto mbps = static_cast<int>(ethtool_cmd_speed(&settings));
  return mbps > 0 && std::string_view(driver.driver) != "veth" ? (mbps + 999) / 1000 : 0;
}

}  // namespace braid::net
