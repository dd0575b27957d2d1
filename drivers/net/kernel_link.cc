#include "drivers/net/kernel_link.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <bit>
#include <memory>

#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::net {
namespace {

IpAddress address_of(const sockaddr& any) {
  if (any.sa_family == AF_INET6) {
    return std::bit_cast<IpAddress>(reinterpret_cast<const sockaddr_in6&>(any).sin6_addr);
  }
  return IpAddress::from_v4(
      std::bit_cast<IpAddress::V4>(reinterpret_cast<const sockaddr_in&>(any).sin_addr));
}

}  // namespace

std::optional<std::string> KernelLink::name_with(const IpAddress& address) {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const sockaddr* own = each->ifa_addr;
    if (own == nullptr || own->sa_family != (address.is_v4() ? AF_INET : AF_INET6)) continue;
    // The loopback interface lists one address, and answers to all of 127.0.0.0/8.
    if (address.is_loopback() ? (each->ifa_flags & IFF_LOOPBACK) != 0
                              : address_of(*own) == address) {
      return each->ifa_name;
    }
  }
  return std::nullopt;
}

KernelLink::KernelLink(std::string name)
    : name_(std::move(name)),
      socket_(checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")) {
  if (name_.size() >= IF_NAMESIZE || !ask(SIOCGIFFLAGS)) {
    throw std::runtime_error(format("this host has no interface {}", name_));
  }
}

std::optional<ifreq> KernelLink::ask(unsigned long request, void* details) const {
  ifreq answer{};
  name_.copy(answer.ifr_name, sizeof answer.ifr_name - 1);
  answer.ifr_data = static_cast<char*>(details);
  return ioctl(socket_.get(), request, &answer) == 0 ? std::optional(answer) : std::nullopt;
}

bool KernelLink::is_up() const {
  return (ask(SIOCGIFFLAGS).value_or(ifreq{}).ifr_flags & IFF_RUNNING) != 0;
}

uint32_t KernelLink::mtu() const { return ask(SIOCGIFMTU).value_or(ifreq{}).ifr_mtu; }

// Not from /sys, which shows the interfaces of the namespace that mounted it.
uint32_t KernelLink::gbps() const {
  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  if (!ask(SIOCETHTOOL, &driver) || !ask(SIOCETHTOOL, &settings)) return 0;
  const auto mbps = static_cast<int>(ethtool_cmd_speed(&settings));
  return mbps > 0 && std::string_view(driver.driver) != "veth" ? (mbps + 999) / 1000 : 0;
}

}  // namespace braid::net
