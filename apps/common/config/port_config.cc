#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <net/if.h>

#include <cmath>

#include "apps/common/config/daemon_config.h"
#include "apps/common/config/nic.h"
#include "drivers/os/format.h"
#include "drivers/port/dpdk/binding.h"
#include "drivers/port/ip/frame.h"
#include "transport/framing/ethernet.h"

namespace braid::daemon {
namespace {

using device::PlaneSettings;
using yaml::kRequired;
using yaml::Value;

constexpr double kMaxGbps = 3200;
constexpr uint32_t kMinIpv6Mtu = 1280;

bool is_host_address(const IpAddress& address) {
  constexpr uint8_t kFirstMulticast = 224;
  if (address.is_v4()) return address.v4()[0] != 0 && address.v4()[0] < kFirstMulticast;
  return address != IpAddress{} && address.bytes[0] != 0xff;
}

// A /31 or a /32 has no subnet address and no broadcast address.
void require_host(const Value& where, const IpAddress& address, const IpPrefix& subnet) {
  if (!is_host_address(address)) where.fail("it is not the address of one host");
  if (!address.is_v4() || subnet.bits >= 127) return;
  if (address == subnet.rebase(IpAddress::from_v4({0, 0, 0, 0}))) {
    where.fail("it is the subnet's own address, and not a host's");
  }
  if (address == subnet.rebase(IpAddress::from_v4({255, 255, 255, 255}))) {
    where.fail("it is the subnet's broadcast address");
  }
}

std::string read_nic(const Value& value, Driver driver) {
  std::string device = value.text();
  const NicName nic(device);
  const bool is_like_pci =
      nic.name.find(':') != std::string::npos &&
      nic.name.find_first_not_of("0123456789abcdefABCDEF:.") == std::string::npos;
  if (is_like_pci && driver == Driver::kUdp) {
    value.fail("the udp driver takes an interface's name; a PCI address needs driver: dpdk");
  }
  if (is_like_pci && nic.pci_address.empty()) {
    value.fail("expected a whole PCI address, such as 0000:3b:00.0");
  }
  if ((driver == Driver::kUdp ? device : nic.interface).size() >= IF_NAMESIZE) {
    value.fail(format("an interface's name has at most {} characters", IF_NAMESIZE - 1));
  }
  return device;
}

uint32_t read_mtu(const Value& value, const PortSettings& port) {
  const uint32_t mtu = value.integer(PortSettings::kMinLinkMtu, 9216);
  const NicName nic(port.device);
  const bool real = port.driver == Driver::kUdp || !nic.is_virtual();
  if (real && !port.address.address.is_v4() && mtu < kMinIpv6Mtu) {
    value.fail(format("IPv6 needs an MTU of {} or more", kMinIpv6Mtu));
  }
  if (nic.is_xdp() && mtu > dpdk::kMaxXdpMtu) {
    value.fail(format("af_xdp takes an MTU of at most {}", dpdk::kMaxXdpMtu));
  }
  return mtu;
}

uint16_t read_ether_type(const Value& value) {
  constexpr uint32_t kLeastEtherType = 0x0600;  // Lower numbers are lengths.
  constexpr uint32_t kMacControl = 0x8808;
  const std::string text = absl::AsciiStrToLower(value.text());
  uint32_t type = 0;
  if (!text.starts_with("0x") || !absl::SimpleHexAtoi(text, &type) || type < kLeastEtherType ||
      type > UINT16_MAX) {
    value.fail("expected a number from 0x0600 to 0xffff");
  }
  if (std::ranges::count(std::array{net::kEtherTypeIpv4, net::kEtherTypeArp, net::kEtherTypeVlan,
                                    net::kEtherTypeIpv6},
                         type) > 0) {
    value.fail("it belongs to IP, ARP or VLAN tags");
  }
  if (type == kMacControl) value.fail("it belongs to pause frames, which no switch forwards");
  return type;
}

void read_faults(const Value& value, PlaneSettings& plane) {
  FaultSettings& faults = plane.faults;
  value.read({
      yaml::probability_field("loss", faults.loss),
      yaml::parsed_field("burst", faults.burst),
      yaml::probability_field("reorder", faults.reorder),
      yaml::probability_field("duplicate", faults.duplicate),
      yaml::probability_field("corrupt", faults.corrupt),
      yaml::time_field("delay", faults.delay, 0s, FaultSettings::kMaxDelay),
      {"rate", [&](const Value& v) { faults.rate_gbps = v.gbps(0, kMaxGbps); }},
      yaml::integer_field("seed", plane.fault_seed, 0, UINT32_MAX),
  });
}

}  // namespace

yaml::Field rate_field(std::string_view key, uint32_t& gbps) {
  return {key, [&gbps](const Value& v) {
            const double exact = v.gbps(1, kMaxGbps);
            gbps = std::lround(exact);
            if (std::abs(exact - gbps) < 1e-9) return;
            v.fail(format("it must be whole Gb/s, such as {}G", std::lround(std::ceil(exact))));
          }};
}

PlaneSettings read_port(const Value& value, PlaneSettings plane) {
  PortSettings& port = plane.port;
  const auto read_driver = [&](const Value& v) {
    port.driver = static_cast<Driver>(v.one_of({"dpdk", "udp"}));
    port.link_mtu = 0;  // `choose_mtu` decides, unless the file does.
  };
  const auto only_for = [&](Driver driver, yaml::Field field) {
    return yaml::only_if(
        [&port, driver] { return port.driver == driver; },
        format("only the {} driver has this key", driver == Driver::kUdp ? "udp" : "dpdk"),
        std::move(field));
  };
  const auto read_address = [&](const Value& v) {
    port.address = v.prefix();
    require_host(v, port.address.address, port.address);
    if (port.driver == Driver::kDpdk && v.text().find('/') == std::string::npos) {
      v.fail("it needs its subnet's length, such as /24");
    }
  };
  const auto read_encapsulation = [&](const Value& v) {
    port.ether_type = v.one_of({"udp", "ethernet"}) == 0 ? 0 : EthernetFraming::kDefaultEtherType;
  };
  const auto read_type = [&](const Value& v) {
    if (port.ether_type == 0) v.fail("it has no effect without encapsulation: ethernet");
    port.ether_type = read_ether_type(v);
  };
  const auto read_gateway = [&](const Value& v) {
    if (port.ether_type != 0) v.fail("frames with no IP header cannot be routed");
    port.gateway = v.address();
    if (port.gateway == port.address.address) v.fail("it is the port's own address");
    const bool link_local =
        IpPrefix::parse("fe80::/10")->contains(*port.gateway) && !port.address.address.is_v4();
    if (!port.address.contains(*port.gateway) && !link_local)
      v.fail("it is not on the port's subnet");
    require_host(v, *port.gateway, port.address);
  };
  const auto read_plane_prefix = [&](const Value& v) {
    plane.plane_prefix = v.prefix();
    if (!plane.plane_prefix->contains(port.address.address)) {
      v.fail("it does not hold the port's own address");
    }
  };

  value.read({
      {"driver", read_driver, kRequired},
      {"device", [&](const Value& v) { port.device = read_nic(v, port.driver); }},
      {"address", read_address, kRequired},
      only_for(Driver::kDpdk, {"encapsulation", read_encapsulation}),
      {"ether_type", read_type},
      only_for(Driver::kDpdk, {"gateway", read_gateway}),
      only_for(Driver::kDpdk, yaml::integer_field("vlan", port.vlan, 1, 4094)),
      {"plane_prefix", read_plane_prefix},
      {"mtu", [&](const Value& v) { port.link_mtu = read_mtu(v, port); }},
      rate_field("rate", plane.gbps),
      only_for(Driver::kDpdk, yaml::integer_field("descriptors", port.descriptors, 64, 16384)),
      only_for(Driver::kUdp, yaml::integer_field("source_ports", port.source_ports, 1, 1024)),
      only_for(Driver::kUdp, yaml::boolean_field("offload", port.offload)),
      {"faults", [&](const Value& v) { read_faults(v, plane); }},
  });
  if (port.driver == Driver::kDpdk && port.device.empty()) {
    value.fail("the dpdk driver needs the key 'device'");
  }
  return plane;
}

}  // namespace braid::daemon
