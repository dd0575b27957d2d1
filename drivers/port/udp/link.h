#pragma once

#include "drivers/port/ip/kernel_link.h"
#include "drivers/port/settings.h"

namespace braid::udp {

/// The kernel's interface under a port: the one it names, or else the one that has its address.
class Link : public net::KernelLink {
 public:
  /// Throws when there is none.
  explicit Link(const PortSettings& settings);
};

}  // namespace braid::udp
