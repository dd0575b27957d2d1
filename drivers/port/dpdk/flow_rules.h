#pragma once

#include <rte_flow.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "drivers/port/demux.h"
#include "drivers/port/settings.h"

namespace braid::dpdk {

/// The rte_flow rules of one started port, which last as long as this object.
class FlowRules {
 public:
  FlowRules(uint16_t id, PortSettings settings) : id_(id), settings_(std::move(settings)) {}
  FlowRules(const FlowRules&) = delete;
  FlowRules& operator=(const FlowRules&) = delete;
  ~FlowRules();

  /// Makes an isolated port, which receives nothing by default, receive the two UDP ports of its
  /// address. Any `hashes` spread the packets by RSS. Throws when the device refuses.
  void claim_udp_ports(uint64_t hashes);
  void claim_ether_type();

  /// Sends each MetaRoCE packet to its steered_queue. False, with no rule left behind, when the
  /// driver cannot match those bytes or the device refuses.
  bool steer_by_qp(std::string_view driver);

 private:
  bool add(uint32_t priority, std::vector<rte_flow_item> pattern, const rte_flow_action& action);
  bool add_for_udp(uint32_t priority, uint16_t vlan_id, uint16_t udp_port,
                   std::initializer_list<rte_flow_item> payload, const rte_flow_action& action);
  bool add_by_flex_item(uint16_t qp_bits, const rte_flow_action& action);
  bool add_by_payload_bytes(uint16_t qp_bits, const rte_flow_action& action);
  bool add_by_frame_template(uint16_t qp_bits, const rte_flow_action& action);
  bool create_flex_item();
  void keep_only(size_t count);
  uint16_t qp_mask() const { return std::bit_ceil(settings_.queues) - 1; }

  const uint16_t id_;
  const PortSettings settings_;
  std::vector<rte_flow*> rules_;
  rte_flow_item_flex_handle* flex_item_ = nullptr;
  rte_flow_error error_{};  // Of the last call that failed.
};

}  // namespace braid::dpdk
