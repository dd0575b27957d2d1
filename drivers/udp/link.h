#pragma once

#include <net/if.h>

#include <cstdint>
#include <optional>
#include <string>

#include "drivers/os/fd.h"
#include "drivers/port/port.h"

namespace braid::udp {

/// The kernel's interface under a port: the one it names, or else the one that has its address.
class Link {
 public:
  /// Throws when there is none.
  explicit Link(const PortSettings& settings);

  const std::string& name() const { return name_; }
  bool is_up() const;
  uint32_t mtu() const;

  /// Zero when it is not known.
  uint32_t gbps() const;

 private:
  std::optional<ifreq> ask(unsigned long request) const;

  std::string name_;
  Fd socket_;  // Any socket will do for asking.
};

}  // namespace braid::udp
