// Drivers share no way to match bytes of a UDP payload. In DPDK 22.11, mlx5 has a flex item, on
// BlueField only; i40e takes a raw item after the UDP header; ice takes a raw item that spells a
// whole frame in hexadecimal; bnxt, ena and virtio have nothing.

#define ALLOW_EXPERIMENTAL_API  // For the flex item.

#include "drivers/port/dpdk/flow_rules.h"

#include <absl/strings/escaping.h>
#include <spdlog/spdlog.h>

#include <array>
#include <cstring>
#include <numeric>

#include "drivers/os/format.h"
#include "drivers/port/ip/frame.h"
#include "transport/wire/datagram.h"

namespace braid::dpdk {
namespace {

// The lower number wins. i40e takes only 0.
constexpr uint32_t kByQpPriority = 0;
constexpr uint32_t kClaimPriority = 1;

// Offset of the destination QP's low half in the UDP payload. NICs match aligned 16-bit words.
constexpr size_t kQpWordOffset = offsetof(wire::BaseHeader, destination_qp) + sizeof(Be16);

template <class Item>
struct Match {
  rte_flow_item item(rte_flow_item_type type) const { return {type, &spec, nullptr, &mask}; }

  Item spec{};
  Item mask{};
};

Match<rte_flow_item_udp> to_udp_port(uint16_t port) {
  Match<rte_flow_item_udp> udp;
  udp.spec.hdr.dst_port = rte_cpu_to_be_16(port);
  udp.mask.hdr.dst_port = UINT16_MAX;
  return udp;
}

Match<rte_flow_item_vlan> in_vlan(uint16_t id) {
  Match<rte_flow_item_vlan> vlan;
  vlan.spec.hdr.vlan_tci = rte_cpu_to_be_16(id);
  vlan.mask.hdr.vlan_tci = rte_cpu_to_be_16(net::VlanTag::kIdMask);
  return vlan;
}

std::string hex(Bytes bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// `length` includes the final zero: DPDK copies `length` bytes, and the driver reads a C string.
rte_flow_item_raw raw_item_of(const std::string& text) {
  return {.length = static_cast<uint16_t>(text.size() + 1),
          .pattern = reinterpret_cast<const uint8_t*>(text.c_str())};
}

const char* reason(const rte_flow_error& error) {
  return error.message != nullptr ? error.message : "no reason given";
}

}  // namespace

FlowRules::~FlowRules() { keep_only(0); }

void FlowRules::keep_only(size_t count) {
  rte_flow_error ignored{};
  for (; rules_.size() > count; rules_.pop_back()) rte_flow_destroy(id_, rules_.back(), &ignored);
  if (flex_item_ == nullptr) return;
  rte_flow_flex_item_release(id_, std::exchange(flex_item_, nullptr), &ignored);
}

bool FlowRules::add(uint32_t priority, std::vector<rte_flow_item> pattern,
                    const rte_flow_action& action) {
  const rte_flow_attr attributes{.priority = priority, .ingress = 1};
  const std::array actions{action, rte_flow_action{RTE_FLOW_ACTION_TYPE_END}};
  pattern.push_back({RTE_FLOW_ITEM_TYPE_END});
  rte_flow* rule = rte_flow_create(id_, &attributes, pattern.data(), actions.data(), &error_);
  if (rule != nullptr) rules_.push_back(rule);
  return rule != nullptr;
}

// Adds a rule for the datagrams to that UDP port of our address that also match `payload`.
bool FlowRules::add_for_udp(uint32_t priority, uint16_t vlan_id, uint16_t udp_port,
                            std::initializer_list<rte_flow_item> payload,
                            const rte_flow_action& action) {
  const IpAddress& address = settings_.address.address;
  const Match<rte_flow_item_vlan> vlan = in_vlan(vlan_id);
  const Match<rte_flow_item_udp> udp = to_udp_port(udp_port);
  Match<rte_flow_item_ipv4> v4;
  v4.spec.hdr.dst_addr = std::bit_cast<rte_be32_t>(address.v4());
  v4.mask.hdr.dst_addr = UINT32_MAX;
  Match<rte_flow_item_ipv6> v6;
  std::memcpy(&v6.spec.hdr.dst_addr, address.bytes.data(), address.bytes.size());
  std::memset(&v6.mask.hdr.dst_addr, UINT8_MAX, address.bytes.size());

  std::vector<rte_flow_item> items{{RTE_FLOW_ITEM_TYPE_ETH}};
  if (vlan_id != 0) items.push_back(vlan.item(RTE_FLOW_ITEM_TYPE_VLAN));
  items.push_back(address.is_v4() ? v4.item(RTE_FLOW_ITEM_TYPE_IPV4)
                                  : v6.item(RTE_FLOW_ITEM_TYPE_IPV6));
  items.push_back(udp.item(RTE_FLOW_ITEM_TYPE_UDP));
  items.insert(items.end(), payload);
  return add(priority, std::move(items), action);
}

void FlowRules::claim_udp_ports(uint64_t hashes) {
  std::vector<uint16_t> queues(settings_.queues);
  std::iota(queues.begin(), queues.end(), 0);
  const rte_flow_action_rss spread{
      .types = hashes, .queue_num = settings_.queues, .queue = queues.data()};
  const rte_flow_action_queue first{0};
  const rte_flow_action action = hashes != 0 ? rte_flow_action{RTE_FLOW_ACTION_TYPE_RSS, &spread}
                                             : rte_flow_action{RTE_FLOW_ACTION_TYPE_QUEUE, &first};
  for (const uint16_t port : {settings_.udp_port, kRoceUdpPort}) {
    if (!add_for_udp(kClaimPriority, settings_.vlan, port, {}, action)) {
      throw std::runtime_error(
          format("it will not steer UDP port {} to us: {}; braidd needs CAP_NET_RAW for that, or "
                 "else use driver: udp",
                 port, reason(error_)));
    }
    if (port == kRoceUdpPort) break;  // The two may be the same.
  }
}

void FlowRules::claim_ether_type() {
  Match<rte_flow_item_eth> ethernet;
  Match<rte_flow_item_vlan> vlan = in_vlan(settings_.vlan);
  const bool tagged = settings_.vlan != 0;
  (tagged ? vlan.spec.hdr.eth_proto : ethernet.spec.hdr.ether_type) =
      rte_cpu_to_be_16(settings_.ether_type);
  (tagged ? vlan.mask.hdr.eth_proto : ethernet.mask.hdr.ether_type) = UINT16_MAX;
  std::vector<rte_flow_item> pattern{ethernet.item(RTE_FLOW_ITEM_TYPE_ETH)};
  if (tagged) pattern.push_back(vlan.item(RTE_FLOW_ITEM_TYPE_VLAN));
  const rte_flow_action_queue first{0};
  if (!add(kClaimPriority, pattern, {RTE_FLOW_ACTION_TYPE_QUEUE, &first})) {
    throw std::runtime_error(
        format("it will not steer EtherType {:#x} to us: {}; braidd needs CAP_NET_RAW for that, or "
               "else use encapsulation: udp",
               settings_.ether_type, reason(error_)));
  }
}

bool FlowRules::steer_by_qp(std::string_view driver) {
  const auto add_rule = driver.starts_with("mlx5") ? &FlowRules::add_by_flex_item
                        : driver == "net_i40e"     ? &FlowRules::add_by_payload_bytes
                        : driver == "net_ice"      ? &FlowRules::add_by_frame_template
                                                   : nullptr;
  if (add_rule == nullptr) return false;
  const size_t earlier = rules_.size();
  for (uint32_t bits = 0; bits <= qp_mask(); ++bits) {
    const rte_flow_action_queue queue{static_cast<uint16_t>(steered_queue(bits, settings_.queues))};
    if ((this->*add_rule)(bits, {RTE_FLOW_ACTION_TYPE_QUEUE, &queue})) continue;
    spdlog::info("device {} cannot steer by QP: {}", settings_.device, reason(error_));
    keep_only(earlier);
    return false;
  }
  return true;
}

bool FlowRules::create_flex_item() {
  const Match<rte_flow_item_udp> udp = to_udp_port(settings_.udp_port);
  rte_flow_item_flex_link after_udp{.item = udp.item(RTE_FLOW_ITEM_TYPE_UDP)};
  rte_flow_item_flex_field destination_qp{
      .field_mode = FIELD_MODE_FIXED,
      .field_size = sizeof(Be32) * CHAR_BIT,
      .field_base = offsetof(wire::BaseHeader, destination_qp) * CHAR_BIT};
  const rte_flow_item_flex_conf base_header{
      .tunnel = FLEX_TUNNEL_MODE_SINGLE,
      .next_header = {.field_mode = FIELD_MODE_FIXED,
                      .field_base = sizeof(wire::BaseHeader) * CHAR_BIT},
      .sample_data = &destination_qp,
      .nb_samples = 1,
      .input_link = &after_udp,
      .nb_inputs = 1};
  flex_item_ = rte_flow_flex_item_create(id_, &base_header, &error_);
  return flex_item_ != nullptr;
}

// A flex item's pattern holds only the sampled fields, here the destination QP.
bool FlowRules::add_by_flex_item(uint16_t qp_bits, const rte_flow_action& action) {
  if (flex_item_ == nullptr && !create_flex_item()) return false;
  Be32 value = qp_bits;
  Be32 mask = qp_mask();
  const Match<rte_flow_item_flex> flex{{flex_item_, sizeof value, bytes_of(value).data()},
                                       {flex_item_, sizeof mask, bytes_of(mask).data()}};
  return add_for_udp(kByQpPriority, settings_.vlan, settings_.udp_port,
                     {flex.item(RTE_FLOW_ITEM_TYPE_FLEX)}, action);
}

// The Flow Director looks past a VLAN tag by itself.
bool FlowRules::add_by_payload_bytes(uint16_t qp_bits, const rte_flow_action& action) {
  const auto at_qp = [](Be16& word) {
    return rte_flow_item_raw{.relative = 1,
                             .offset = kQpWordOffset,
                             .length = sizeof word,
                             .pattern = bytes_of(word).data()};
  };
  Be16 value = qp_bits;
  Be16 mask = qp_mask();
  const Match<rte_flow_item_raw> raw{at_qp(value), at_qp(mask)};
  return add_for_udp(kByQpPriority, 0, settings_.udp_port, {raw.item(RTE_FLOW_ITEM_TYPE_RAW)},
                     action);
}

// The driver parses the frame as the NIC would, and matches each masked word at its offset from the
// nearest header, so a VLAN tag makes no difference.
bool FlowRules::add_by_frame_template(uint16_t qp_bits, const rte_flow_action& action) {
  const IpAddress& address = settings_.address.address;
  const size_t udp_at = sizeof(net::EthernetHeader) + net::ip_header_bytes(address);
  const size_t qp_at = udp_at + sizeof(net::UdpHeader) + kQpWordOffset;
  std::vector<uint8_t> frame(udp_at + sizeof(net::UdpHeader) + sizeof(wire::BaseHeader));
  std::vector<uint8_t> mask(frame.size());

  const MutableBytes udp = MutableBytes(frame).subspan(udp_at);
  store(udp.data(), net::UdpHeader{0, settings_.udp_port, static_cast<uint16_t>(udp.size()), 0});
  net::prepend_headers({.source = address, .destination = address, .payload = udp}, {}, {});
  store(&frame[qp_at], Be16(qp_bits));
  store(&mask[udp_at], net::UdpHeader{0, UINT16_MAX, 0, 0});
  store(&mask[qp_at], Be16(qp_mask()));

  const std::string frame_text = hex(frame);
  const std::string mask_text = hex(mask);
  const Match<rte_flow_item_raw> raw{raw_item_of(frame_text), raw_item_of(mask_text)};
  return add(kByQpPriority, {raw.item(RTE_FLOW_ITEM_TYPE_RAW)}, action);
}

}  // namespace braid::dpdk
