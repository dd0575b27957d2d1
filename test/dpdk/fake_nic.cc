#define ALLOW_EXPERIMENTAL_API  // For the flex item.

#include "test/dpdk/fake_nic.h"

#include <absl/strings/escaping.h>
#include <gtest/gtest.h>
#include <rte_dev.h>

#include <algorithm>
#include <bit>

namespace braid::test {
namespace {

FakeNic* nic = nullptr;
std::array<void*, RTE_MAX_QUEUES_PER_PORT> no_queue_data{};

uint16_t receive(void* /*queue*/, rte_mbuf** mbufs, uint16_t /*room*/) {
  if (nic->arriving.empty()) return 0;
  const auto& [frame, flags] = nic->arriving.back();
  mbufs[0] = rte_pktmbuf_alloc(nic->pool);
  std::ranges::copy(frame, rte_pktmbuf_append(mbufs[0], frame.size()));
  mbufs[0]->ol_flags = flags;
  nic->arriving.pop_back();
  return 1;
}

uint16_t transmit(void* /*queue*/, rte_mbuf** mbufs, uint16_t count) {
  for (rte_mbuf* mbuf : std::span(mbufs, count)) {
    const auto* frame = rte_pktmbuf_mtod(mbuf, uint8_t*);
    nic->sent.push_back({{frame, frame + mbuf->data_len},
                         mbuf->ol_flags,
                         static_cast<uint32_t>(mbuf->l2_len),
                         static_cast<uint32_t>(mbuf->l3_len)});
    rte_pktmbuf_free(mbuf);
  }
  return count;
}

int set_up_ring(uint16_t size, const rte_eth_desc_lim& limits) {
  if (size < limits.nb_min || size > limits.nb_max || size % limits.nb_align != 0 ||
      (nic->is("net_ena") && !std::has_single_bit(size))) {
    return -EINVAL;
  }
  nic->rings.push_back(size);
  return 0;
}

/// Turns a pattern into the bytes of a frame that it matches.
class PatternReader {
 public:
  explicit PatternReader(FakeNic::Rule& rule) : rule_(rule) {}

  /// False for an item that the driver does not take.
  bool read(const rte_flow_item& item) {
    switch (item.type) {
      case RTE_FLOW_ITEM_TYPE_ETH:
        return header(item, 0, RTE_ETHER_HDR_LEN);
      case RTE_FLOW_ITEM_TYPE_VLAN:
        return !nic->is("net_i40e") && header(item, net::kEtherTypeVlan, RTE_VLAN_HLEN);
      case RTE_FLOW_ITEM_TYPE_IPV4:
        protocol_at_ = at_ + offsetof(net::Ipv4Header, protocol);
        return header(item, net::kEtherTypeIpv4, sizeof(net::Ipv4Header));
      case RTE_FLOW_ITEM_TYPE_IPV6:
        protocol_at_ = at_ + offsetof(net::Ipv6Header, protocol);
        return header(item, net::kEtherTypeIpv6, sizeof(net::Ipv6Header));
      case RTE_FLOW_ITEM_TYPE_UDP:
        rule_.bytes[protocol_at_] = {net::kProtocolUdp, UINT8_MAX};
        return header(item, 0, sizeof(net::UdpHeader));
      case RTE_FLOW_ITEM_TYPE_FLEX:
        return flex(*static_cast<const rte_flow_item_flex*>(item.spec),
                    *static_cast<const rte_flow_item_flex*>(item.mask));
      case RTE_FLOW_ITEM_TYPE_RAW:
        return raw(*static_cast<const rte_flow_item_raw*>(item.spec),
                   *static_cast<const rte_flow_item_raw*>(item.mask));
      default:
        return false;
    }
  }

 private:
  bool match(size_t offset, const void* value, const void* mask, size_t size) {
    for (size_t i = 0; i < size && value != nullptr; ++i) {
      rule_.bytes[offset + i] = {static_cast<const uint8_t*>(value)[i],
                                 static_cast<const uint8_t*>(mask)[i]};
    }
    return true;
  }

  bool header(const rte_flow_item& item, uint16_t ether_type, size_t size) {
    const std::array<Be16, 2> type{ether_type, UINT16_MAX};
    if (ether_type != 0) match(at_ - sizeof(Be16), type.data(), &type[1], sizeof(Be16));
    return match(std::exchange(at_, at_ + size), item.spec, item.mask, size);
  }

  bool flex(const rte_flow_item_flex& spec, const rte_flow_item_flex& mask) {
    return nic->flex_sample &&
           match(at_ + *nic->flex_sample, spec.pattern, mask.pattern, spec.length);
  }

  bool raw(const rte_flow_item_raw& spec, const rte_flow_item_raw& mask) {
    if (nic->is("net_i40e")) {
      return spec.relative != 0 && spec.offset % 2 == 0 && spec.length % 2 == 0 &&
             match(at_ + spec.offset, spec.pattern, mask.pattern, spec.length);
    }
    if (!nic->is("net_ice") || at_ != 0) return false;
    const std::string value = absl::HexStringToBytes(reinterpret_cast<const char*>(spec.pattern));
    const std::string bits = absl::HexStringToBytes(reinterpret_cast<const char*>(mask.pattern));
    // Its parser must be able to tell what kind of packet this is.
    std::vector<uint8_t> ip(value.begin() + RTE_ETHER_HDR_LEN, value.end());
    const auto packet = value[12] == 0x08 ? net::parse_ipv4(ip) : net::parse_ipv6(ip);
    return packet && packet->protocol == net::kProtocolUdp && value.size() == bits.size() &&
           match(0, value.data(), bits.data(), value.size());
  }

  FakeNic::Rule& rule_;
  size_t at_ = 0;
  size_t protocol_at_ = 0;
};

std::vector<uint16_t> queues_of(const rte_flow_action& action) {
  if (action.type == RTE_FLOW_ACTION_TYPE_QUEUE) {
    return {static_cast<const rte_flow_action_queue*>(action.conf)->index};
  }
  const auto* rss = static_cast<const rte_flow_action_rss*>(action.conf);
  return {rss->queue, rss->queue + rss->queue_num};
}

std::nullptr_t refuse(rte_flow_error* error, const char* why) {
  error->message = why;
  return nullptr;
}

}  // namespace

FakeNic::FakeNic(const char* driver) {
  info.driver_name = driver;
  info.max_rx_queues = info.max_tx_queues = 8;
  info.max_mtu = 9000;
  info.rx_desc_lim = info.tx_desc_lim = {.nb_max = 8192, .nb_min = 16, .nb_align = 1};
  if (is("net_ice") || is("net_i40e")) info.rx_desc_lim = info.tx_desc_lim = {4096, 64, 32};
  if (is("net_ena")) info.tx_desc_lim = {1024, 128, 1};
  if (!is("net_ena")) info.rx_offload_capa = RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  if (!is("net_virtio")) {
    info.rx_offload_capa |= RTE_ETH_RX_OFFLOAD_IPV4_CKSUM;
    info.tx_offload_capa = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
    info.flow_type_rss_offloads = RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP;
  }
  nic = this;
  rte_eth_fp_ops[0].rx_pkt_burst = receive;
  rte_eth_fp_ops[0].tx_pkt_burst = transmit;
  rte_eth_fp_ops[0].rxq = rte_eth_fp_ops[0].txq = {no_queue_data.data(), no_queue_data.data()};
}

FakeNic::~FakeNic() {
  EXPECT_TRUE(closed && rules.empty() && !flex_sample) << "the port left something behind";
  nic = nullptr;
}

bool FakeNic::Rule::matches(Bytes frame) const {
  return std::ranges::all_of(bytes, [&](const auto& each) {
    const auto [value, mask] = each.second;
    return each.first < frame.size() && (frame[each.first] & mask) == (value & mask);
  });
}

std::vector<uint16_t> FakeNic::queues_for(Bytes frame) const {
  const Rule* best = nullptr;
  for (const Rule& rule : rules) {
    if (rule.matches(frame) && (best == nullptr || rule.priority < best->priority)) best = &rule;
  }
  return best != nullptr ? best->queues : std::vector<uint16_t>();
}

}  // namespace braid::test

using braid::test::FakeNic;
using braid::test::nic;

// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)

int rte_dev_probe(const char*) { return 0; }
int rte_eth_iterator_init(rte_dev_iterator*, const char*) { return 0; }
uint16_t rte_eth_iterator_next(rte_dev_iterator*) { return 0; }
void rte_eth_iterator_cleanup(rte_dev_iterator*) {}
int rte_eth_dev_socket_id(uint16_t) { return nic->numa_node; }

int rte_eth_dev_info_get(uint16_t, rte_eth_dev_info* info) {
  *info = nic->info;
  return 0;
}

int rte_eth_dev_configure(uint16_t, uint16_t, uint16_t, const rte_eth_conf* wanted) {
  const rte_eth_dev_info& info = nic->info;
  if (nic->started || (wanted->rxmode.offloads & ~info.rx_offload_capa) != 0 ||
      (wanted->txmode.offloads & ~info.tx_offload_capa) != 0 ||
      (wanted->rx_adv_conf.rss_conf.rss_hf & ~info.flow_type_rss_offloads) != 0) {
    ADD_FAILURE() << "it was asked for what it does not offer";
    return -EINVAL;
  }
  nic->configuration = *wanted;
  nic->rings.clear();
  return 0;
}

int rte_eth_dev_set_mtu(uint16_t, uint16_t mtu) {
  nic->mtu_set = mtu;
  return 0;
}

int rte_eth_rx_queue_setup(uint16_t, uint16_t, uint16_t size, unsigned, const rte_eth_rxconf*,
                           rte_mempool* pool) {
  nic->pool = pool;
  return braid::test::set_up_ring(size, nic->info.rx_desc_lim);
}

int rte_eth_tx_queue_setup(uint16_t, uint16_t, uint16_t size, unsigned, const rte_eth_txconf*) {
  return braid::test::set_up_ring(size, nic->info.tx_desc_lim);
}

int rte_eth_dev_start(uint16_t) {
  nic->started = nic->starts_with(nic->configuration);
  return nic->started ? 0 : -ENOTSUP;
}

int rte_eth_dev_stop(uint16_t) {
  nic->started = false;
  return 0;
}

int rte_eth_dev_close(uint16_t) {
  nic->closed = true;
  return 0;
}

int rte_eth_dev_vlan_filter(uint16_t, uint16_t vlan, int) {
  nic->vlans.push_back(vlan);
  return 0;
}

int rte_eth_macaddr_get(uint16_t, rte_ether_addr* address) {
  std::ranges::copy(FakeNic::kMac, address->addr_bytes);
  return 0;
}

int rte_eth_allmulticast_enable(uint16_t) {
  nic->all_multicast = true;
  return 0;
}

int rte_eth_dev_rx_intr_enable(uint16_t, uint16_t) { return 0; }
int rte_eth_dev_rx_intr_disable(uint16_t, uint16_t) { return nic->is("mlx5_pci") ? -EAGAIN : 0; }

int rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t, uint16_t queue) {
  return FakeNic::kFirstInterruptFd + queue;
}

int rte_eth_link_get_nowait(uint16_t, rte_eth_link* link) {
  ++nic->link_queries;
  link->link_speed = RTE_ETH_SPEED_NUM_200G;
  link->link_status = nic->link_up ? RTE_ETH_LINK_UP : RTE_ETH_LINK_DOWN;
  return 0;
}

int rte_eth_link_get(uint16_t id, rte_eth_link* link) { return rte_eth_link_get_nowait(id, link); }

int rte_flow_isolate(uint16_t, int on, rte_flow_error*) {
  if (nic->started) return -EBUSY;
  nic->isolated = on != 0;
  return 0;
}

rte_flow* rte_flow_create(uint16_t, const rte_flow_attr* attributes, const rte_flow_item* pattern,
                          const rte_flow_action* actions, rte_flow_error* error) {
  using braid::test::refuse;
  if (!nic->started || attributes->ingress == 0) return refuse(error, "not now");
  if (nic->is("net_i40e") && attributes->priority != 0) return refuse(error, "no priorities");
  if (nic->rules.size() == nic->room_for_rules) return refuse(error, "the table is full");
  FakeNic::Rule rule{.priority = attributes->priority, .queues = braid::test::queues_of(*actions)};
  for (braid::test::PatternReader reader(rule); pattern->type != RTE_FLOW_ITEM_TYPE_END;
       ++pattern) {
    if (!reader.read(*pattern)) return refuse(error, "no such item");
  }
  return reinterpret_cast<rte_flow*>(&nic->rules.emplace_back(rule));
}

int rte_flow_destroy(uint16_t, rte_flow* flow, rte_flow_error*) {
  nic->rules.remove_if([flow](const FakeNic::Rule& rule) {
    return &rule == reinterpret_cast<FakeNic::Rule*>(flow);
  });
  return 0;
}

rte_flow_item_flex_handle* rte_flow_flex_item_create(uint16_t,
                                                     const rte_flow_item_flex_conf* header,
                                                     rte_flow_error* error) {
  if (!nic->is_bluefield) return braid::test::refuse(error, "on BlueField ports only");
  EXPECT_EQ(header->input_link->item.type, RTE_FLOW_ITEM_TYPE_UDP);
  EXPECT_EQ(header->next_header.field_mode, FIELD_MODE_FIXED);
  nic->flex_sample = header->sample_data->field_base / CHAR_BIT;
  return reinterpret_cast<rte_flow_item_flex_handle*>(nic);
}

int rte_flow_flex_item_release(uint16_t, const rte_flow_item_flex_handle*, rte_flow_error*) {
  nic->flex_sample.reset();
  return 0;
}

// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
