#pragma once

#include <net/if.h>

#include <cstdint>
#include <optional>
#include <string>

#include "drivers/os/fd.h"
#include "transport/base/ip_address.h"

namespace braid::net {

/// One of the kernel's network interfaces.
class KernelLink {
 public:
  /// Throws when there is none of that name.
  explicit KernelLink(std::string name);

  /// The name of the interface on which the kernel has this address.
  static std::optional<std::string> name_with(const IpAddress& address);

  const std::string& name() const { return name_; }
  bool is_up() const;
  uint32_t mtu() const;

  /// Zero when it is not known, or is made up, as a veth's is.
  uint32_t gbps() const;

 private:
  std::optional<ifreq> ask(unsigned long request, void* details = nullptr) const;

  std::string name_;
  Fd socket_;  // Any socket will do for asking.
};

}  // namespace braid::net
