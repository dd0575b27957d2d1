#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/net/neighbours.h"
#include "drivers/port/port.h"

struct rte_mempool;  // NOLINT(readability-identifier-naming): DPDK's.

namespace braid::dpdk {

/// A started DPDK port with its queues and their packet pool. Set-up only: the data path is
/// in DpdkPort.
class Ethdev {
 public:
  /// Throws when the device is missing or cannot be used as asked.
  explicit Ethdev(const PortSettings& settings);
  Ethdev(const Ethdev&) = delete;
  Ethdev& operator=(const Ethdev&) = delete;
  ~Ethdev();

  /// What the device's rings and pool take from DPDK's memory.
  static size_t memory_bytes(const PortSettings& settings);

  uint16_t id() const { return id_; }
  rte_mempool* pool() const { return pool_.get(); }
  net::Station& station() { return station_; }
  const PortFacts& facts() const { return facts_; }
  int interrupt_fd(uint16_t queue) const { return interrupt_fds_[queue]; }
  bool link_up() const;

  /// Zero for a virtual device, whose speed is made up, and while the link is down.
  uint32_t link_gbps() const;

 private:
  int start(const PortSettings& settings, bool interrupts);

  uint16_t id_;
  bool is_virtual_;
  std::unique_ptr<rte_mempool, void (*)(rte_mempool*)> pool_;
  std::vector<int> interrupt_fds_;
  PortFacts facts_;
  net::Station station_;
};

}  // namespace braid::dpdk
