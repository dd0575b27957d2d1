// An ethdev that is not there. Its functions take the place of DPDK's at link time, and refuse what
// the real drivers of DPDK 22.11 refuse.
#pragma once

#include <rte_ethdev.h>
#include <rte_flow.h>

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "drivers/port/ip/frame.h"

namespace braid::test {

/// One may exist at a time, as port 0.
struct FakeNic {
  static constexpr int kFirstInterruptFd = 1000;
  static constexpr net::MacAddress kMac{2, 0, 0, 0, 0, 5};

  struct Rule {
    bool matches(Bytes frame) const;

    uint32_t priority = 0;
    std::map<size_t, std::pair<uint8_t, uint8_t>> bytes;  // Value and mask, by offset in the frame.
    std::vector<uint16_t> queues;                         // More than one for RSS.
  };

  struct Sent {
    std::vector<uint8_t> frame;
    uint64_t flags;
    uint32_t l2_len;
    uint32_t l3_len;
  };

  /// With what that driver reports: mlx5_pci, net_ice, net_i40e, net_bnxt, net_ena or net_virtio.
  explicit FakeNic(const char* driver);
  FakeNic(const FakeNic&) = delete;
  FakeNic& operator=(const FakeNic&) = delete;
  ~FakeNic();

  bool is(std::string_view driver) const { return driver == info.driver_name; }

  /// Where the rules send the frame; nowhere if none matches.
  std::vector<uint16_t> queues_for(Bytes frame) const;

  // What it is like.
  rte_eth_dev_info info{};
  int numa_node = 0;
  bool link_up = true;
  bool is_bluefield = false;
  size_t room_for_rules = 1000;
  std::function<bool(const rte_eth_conf&)> starts_with = [](const rte_eth_conf&) { return true; };

  // What has been done to it.
  rte_eth_conf configuration{};
  std::vector<uint16_t> rings;
  std::optional<uint16_t> mtu_set;
  std::vector<uint16_t> vlans;
  bool isolated = false;
  bool started = false;
  bool closed = false;
  bool all_multicast = false;
  uint32_t link_queries = 0;
  std::list<Rule> rules;
  std::optional<size_t> flex_sample;  // Its offset in the UDP payload, while a flex item exists.
  std::vector<Sent> sent;

  rte_mempool* pool = nullptr;
  std::vector<std::pair<std::vector<uint8_t>, uint64_t>> arriving;  // Frames and their flags.
};

}  // namespace braid::test
