#include "drivers/udp/link.h"

#include <ifaddrs.h>
#include <sys/ioctl.h>

#include <fstream>
#include <memory>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/udp/socket.h"

namespace braid::udp {
namespace {

std::string interface_with(const IpAddress& address) {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const sockaddr* own = each->ifa_addr;
    if (own == nullptr || own->sa_family != (address.is_v4() ? AF_INET : AF_INET6)) continue;
    // The loopback interface lists one address, and answers to all of 127.0.0.0/8.
    if (address.is_loopback() ? (each->ifa_flags & IFF_LOOPBACK) != 0
                              : reinterpret_cast<const Endpoint*>(own)->address() == address) {
      return each->ifa_name;
    }
  }
  throw std::runtime_error(format("this host has no address {}", address.to_string()));
}

}  // namespace

Link::Link(const PortSettings& settings)
    : name_(settings.device.empty() ? interface_with(settings.address.address) : settings.device),
      socket_(checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")) {
  if (!ask(SIOCGIFFLAGS)) throw std::runtime_error(format("this host has no interface {}", name_));
}

std::optional<ifreq> Link::ask(unsigned long request) const {
  ifreq answer{};
  name_.copy(answer.ifr_name, sizeof answer.ifr_name - 1);
  return ioctl(socket_.get(), request, &answer) == 0 ? std::optional(answer) : std::nullopt;
}

bool Link::is_up() const {
  return (ask(SIOCGIFFLAGS).value_or(ifreq{}).ifr_flags & IFF_RUNNING) != 0;
}

uint32_t Link::mtu() const { return ask(SIOCGIFMTU).value_or(ifreq{}).ifr_mtu; }

uint32_t Link::gbps() const {
  int mbps = 0;
  std::ifstream(format("/sys/class/net/{}/speed", name_)) >> mbps;
  return mbps > 0 ? (mbps + 999) / 1000 : 0;
}

}  // namespace braid::udp
