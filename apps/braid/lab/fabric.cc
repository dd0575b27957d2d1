#include "apps/braid/lab/fabric.h"

#include <cmath>

#include "drivers/port/settings.h"
#include "transport/congestion/profile.h"

namespace braid::cli {
namespace {

// The kernel has no queue that marks, so nftables models each port's queue with token buckets. The
// buckets count full packets, since a bucket of bytes always holds a whole second's worth. Marking
// begins below the link's rate, or a standing queue would get no marks. The marking bucket sees a
// random half of the packets, or it would synchronise with the senders and favour some.
constexpr double kMarkingShare = 0.85;
constexpr uint32_t kMarkingPackets = 16;
constexpr uint32_t kQueuePackets = 256;
constexpr uint32_t kShaperBurstPackets = 16;
constexpr uint32_t kTopClass = 7;

constexpr uint32_t kFirstUplinkSubnet = 64;

constexpr const char* kRouterSettings = R"(cd /proc/sys/net
echo 1 >ipv4/ip_forward
echo 1 >ipv4/fib_multipath_hash_policy
[ ! -d ipv6 ] || for setting in conf/all/forwarding=1 fib_multipath_hash_policy=1 \
  conf/all/keep_addr_on_down=1 conf/all/accept_dad=0 conf/default/accept_dad=0; do
  echo "${setting#*=}" >"ipv6/${setting%=*}"
done
)";

uint32_t uplink_subnet(uint32_t spine, uint32_t node) {
  return kFirstUplinkSubnet + spine * LabFabric::kMaxNodes + node;
}

std::string piped(const char* program, const std::string& input) {
  return format("{} - <<'END'\n{}END\n", program, input);
}

}  // namespace

std::string LabFabric::address(uint32_t plane, uint32_t subnet, uint32_t host) const {
  const std::string text = options_.ipv6 ? format("fd00:0:{:x}:{:x}::{}", plane + 1, subnet, host)
                                         : format("10.{}.{}.{}", plane + 1, subnet, host);
  return IpAddress::parse(text).value().to_string();
}

std::string LabFabric::subnet_of(uint32_t plane, uint32_t node) const {
  return format("{}/{}", address(plane, node, 0), subnet_bits());
}

std::string LabFabric::plane_prefix(uint32_t plane) const {
  return format("{}/{}", address(plane, 0, 0), options_.ipv6 ? 48 : 16);
}

std::vector<std::string> LabFabric::places() const {
  std::vector<std::string> all;
  all.reserve(options_.nodes + options_.plane_count() * (options_.nodes + options_.spine_count()));
  for (uint32_t n = 0; n < options_.nodes; ++n) all.push_back(node(n));
  for (uint32_t plane = 0; plane < options_.plane_count(); ++plane) {
    for (uint32_t n = 0; n < options_.nodes; ++n) all.push_back(leaf(plane, n));
    for (uint32_t s = 0; s < options_.spine_count(); ++s) all.push_back(spine(plane, s));
  }
  return all;
}

void LabFabric::set_up(const LabNamespaces& namespaces, const Runner& run) const {
  for (uint32_t plane = 0; plane < options_.plane_count(); ++plane) {
    for (uint32_t n = 0; n < options_.nodes; ++n) {
      run(leaf(plane, n), leaf_script(plane, n, namespaces));
    }
    for (uint32_t s = 0; s < options_.spine_count(); ++s) {
      run(spine(plane, s), spine_script(plane, s));
    }
  }
  for (uint32_t n = 0; n < options_.nodes; ++n) run(node(n), node_script());
}

std::string LabFabric::leaf_script(uint32_t plane, uint32_t node,
                                   const LabNamespaces& namespaces) const {
  std::string links;
  std::vector<End> ends;
  const auto add_link = [&](const End& own, const std::string& far_end, const std::string& place) {
    links += format("link add {0} mtu {1} type veth peer name {2} mtu {1} netns {3}\n",
                    own.interface, options_.mtu, far_end, namespaces.path(place));
    ends.push_back(own);
  };
  add_link({kNodeLink, gateway(plane, node)}, node_interface(plane), LabFabric::node(node));
  std::string spines;
  for (uint32_t s = 0; s < options_.spine_count(); ++s) {
    add_link({format("spine{}", s), address(plane, uplink_subnet(s, node), 2)},
             format("leaf{}", node), spine(plane, s));
    spines += format(" nexthop via {} dev spine{}", address(plane, uplink_subnet(s, node), 1), s);
  }
  // The leaf's own pings need a source that every spine can route. While the node's link is down,
  // its packets must not go back up.
  return router_script(
      links, ends,
      format("route add {} src {}{}\nroute add blackhole {} metric 2048\n", plane_prefix(plane),
             gateway(plane, node), spines, subnet_of(plane, node)));
}

std::string LabFabric::spine_script(uint32_t plane, uint32_t spine) const {
  std::vector<End> ends;
  std::string routes;
  for (uint32_t n = 0; n < options_.nodes; ++n) {
    ends.push_back({format("leaf{}", n), address(plane, uplink_subnet(spine, n), 1)});
    routes += format("route add {} via {}\n", subnet_of(plane, n),
                     address(plane, uplink_subnet(spine, n), 2));
  }
  return router_script("", ends, routes);
}

// The node's kernel gets no address and no IPv6, so it sends nothing on the links.
std::string LabFabric::node_script() const {
  std::string links;
  for (uint32_t plane = 0; plane < options_.plane_count(); ++plane) {
    links += format("link set {} up\n", node_interface(plane));
  }
  return "[ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6\n" +
         piped("ip -batch", links);
}

std::string LabFabric::router_script(const std::string& links, const std::vector<End>& ends,
                                     const std::string& routes) const {
  std::string addresses;
  std::string shapers;
  for (const End& end : ends) {
    addresses += format("address add {1}/{2} dev {0}{3}\nlink set {0} up\n", end.interface,
                        end.address, subnet_bits(), options_.ipv6 ? " nodad" : "");
    shapers += shaper(end.interface);
  }
  return kRouterSettings + piped("ip -batch", "link set lo up\n" + links + addresses + routes) +
         piped("tc -batch", shapers) + piped("nft -f", queue_rules(ends));
}

// Gives the link priorities by the top three bits of the DSCP, as on a switch. The data's class
// also takes all lower classes. Its queue is longer than the nftables rules allow, so only the
// rules drop.
std::string LabFabric::shaper(const std::string& interface) const {
  const double rate = options_.link_gbps() * 1e9;
  const std::string ceiling = format("ceil {0:.0f}bit burst {1} cburst {1} quantum {2}", rate,
                                     kShaperBurstPackets * options_.mtu, options_.mtu);
  const char* match = options_.ipv6 ? "ipv6 u32 match ip6 priority" : "ip u32 match ip dsfield";
  const uint32_t data_class = Profile().data_dscp / 8;

  std::string commands = format(R"(qdisc add dev {0} root handle 1: htb default {1}
class add dev {0} parent 1: classid 1:1 htb rate {2:.0f}bit {3}
)",
                                interface, data_class, rate, ceiling);
  for (uint32_t each = data_class; each <= kTopClass; ++each) {
    commands += format("class add dev {} parent 1:1 classid 1:{} htb prio {} rate {:.0f}bit {}\n",
                       interface, each, kTopClass - each, rate / 10, ceiling);
    commands += format("filter add dev {} parent 1: protocol {} {:#x} 0xe0 flowid 1:{}\n",
                       interface, match, each << 5, each);
  }
  return commands + format("qdisc add dev {} parent 1:{} pfifo limit {}\n", interface, data_class,
                           2 * kQueuePackets);
}

std::string LabFabric::queue_rules(const std::vector<End>& ends) const {
  const PortSettings port{.address = IpPrefix::parse(gateway(0, 0)).value(),
                          .link_mtu = options_.mtu};
  const uint32_t payload = port.max_qp_mtu();
  const uint32_t frame = payload + wire::kMaxOverheadBytes + (options_.ipv6 ? 62 : 42);
  const double packet_rate = options_.link_gbps() * 1e9 / 8 / frame;

  // `ip6 ecn set` writes one odd byte of the header, which recent kernels do not allow.
  const char* mark = options_.ipv6 ? "@nh,0,16 set @nh,0,16 | 0x30" : "ip ecn set ce";
  std::string rules;
  for (const End& end : ends) {
    const std::string full_packets =
        format("oifname {} meta length > {}", end.interface, payload / 2);
    rules +=
        format("{} limit rate over {:.0f}/second burst {} packets counter name overflowed drop\n",
               full_packets, packet_rate, kQueuePackets);
    if (!marks_) continue;
    rules += format(
        "{} {} ecn != not-ect numgen random mod 2 == 0 "
        "limit rate over {:.0f}/second burst {} packets {} counter name marked\n",
        full_packets, options_.ipv6 ? "ip6" : "ip", kMarkingShare * packet_rate / 2,
        kMarkingPackets, mark);
  }
  return format(R"(table {} {{
counter forwarded {{}}
counter marked {{}}
counter overflowed {{}}
counter lost {{}}
chain faults {{}}
chain forward {{
type filter hook forward priority filter
jump faults
{}counter name forwarded
}}
}}
)",
                kTable, rules);
}

}  // namespace braid::cli
