#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "drivers/port/settings.h"

namespace braid::dpdk {

struct EalSettings {
  std::optional<bool> hugepages;  // By default, only for PCI devices.
  std::vector<std::string> extra_arguments;
};

/// Starts DPDK's environment, which a process can do once. DPDK touches only the devices of
/// `ports`.
void start_eal(const EalSettings& settings, std::span<const PortSettings> ports);
void stop_eal();

class Eal {
 public:
  Eal(const EalSettings& settings, std::span<const PortSettings> ports) {
    start_eal(settings, ports);
  }
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal() { stop_eal(); }
};

/// The first error that DPDK has logged since the last call, as " (DPDK: ...)", or nothing.
std::string take_logged_error();

}  // namespace braid::dpdk
