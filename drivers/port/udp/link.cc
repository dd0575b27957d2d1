#include "drivers/port/udp/link.h"

#include <stdexcept>

#include "drivers/os/format.h"

namespace braid::udp {
namespace {

std::string interface_with(const IpAddress& address) {
  if (const auto name = net::KernelLink::name_with(address)) return *name;
  throw std::runtime_error(
      format("this host has no address {}; give the port an address that `ip address` shows",
             address.to_string()));
}

}  // namespace

Link::Link(const PortSettings& settings)
    : KernelLink(
          settings.device.empty() ? interface_with(settings.address.address) : settings.device,
          settings.device.empty() ? Tie::kNothing : Tie::kIndex) {}

}  // namespace braid::udp
