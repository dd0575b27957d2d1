#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "drivers/port/dpdk/binding.h"
#include "drivers/port/dpdk/choices.h"
#include "drivers/port/dpdk/flow_rules.h"
#include "drivers/port/dpdk/kernel_sockets.h"
#include "drivers/port/dpdk/reconnection.h"
#include "drivers/port/ip/kernel_link.h"
#include "drivers/port/ip/neighbours.h"
#include "drivers/port/port.h"
#include "drivers/port/settings.h"

namespace braid::dpdk {

/// A started DPDK port with its queues and their packet pool. Set-up only: the data path is in
/// DpdkPort. A function that takes a queue is for that queue's thread.
class Ethdev {
 public:
  /// Throws when the device is missing or cannot be used as asked.
  Ethdev(PortSettings settings, Binding binding);
  ~Ethdev();

  /// What the device's rings and pool take from DPDK's memory.
  static size_t memory_bytes(const PortSettings& settings);

  /// DPDK's port id, or nullopt during a Reconnection. Only `link_up` changes the result.
  std::optional<uint16_t> id(uint16_t queue) const;

  rte_mempool* pool() const { return pool_.get(); }
  net::InterfaceState& interface_state() { return interface_state_; }
  const PortFacts& facts() const { return facts_; }

  /// As Port's.
  int wake_fd(uint16_t queue) const { return id(queue) ? wake_fds_[queue] : -1; }
  void set_wakeups(uint16_t queue, bool on) const;

  /// Only queue 0 asks the device, since drivers' control calls are not safe from two threads.
  bool link_up(uint16_t queue);

  /// The frames that af_packet's ring had no room for since the last call.
  uint32_t take_drops(uint16_t queue) const;

 private:
  void open();
  void close();
  bool reopen();
  bool ask_link();
  rte_eth_dev_info probe();
  void create_pool();
  Choices start(const rte_eth_dev_info& info);
  int try_to_start(const Choices& choices);
  void steer(const rte_eth_dev_info& info, const Choices& choices);
  void join_link(const rte_eth_dev_info& info);
  void find_wake_fds(const Choices& choices);
  uint32_t measure_gbps() const;

  const PortSettings settings_;
  const Binding binding_;
  uint16_t id_ = RTE_MAX_ETHPORTS;  // Until `probe` finds the device.
  std::unique_ptr<rte_mempool, void (*)(rte_mempool*)> pool_{nullptr, rte_mempool_free};
  PortFacts facts_;
  net::InterfaceState interface_state_;
  std::optional<FlowRules> rules_;
  std::vector<int> wake_fds_;
  std::atomic<bool> link_up_ = false;
  std::optional<Reconnection> reconnection_;

  // These are for a link that the kernel also has.
  std::optional<net::KernelLink> kernel_link_;
  std::vector<int> sockets_;  // The af_packet or af_xdp driver's, one for each queue.
  std::vector<Fd> reserved_ports_;
  std::optional<ControlTap> tap_;
};

}  // namespace braid::dpdk
