#pragma once

#include <net/if.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "drivers/os/bare/fd.h"
#include "transport/base/ip_address.h"

namespace braid::net {

/// One of the kernel's network interfaces.
class KernelLink {
 public:
  /// What a port takes from its interface when it opens, and cannot take again.
  enum class Tie : uint8_t { kNothing, kIndex, kIndexAndMac };

  /// Throws when there is none of that name.
  explicit KernelLink(std::string name, Tie tie = Tie::kNothing);

  /// The name of the interface on which the kernel has this address.
  static std::optional<std::string> name_with(const IpAddress& address);

  const std::string& name() const { return name_; }

  /// Also false once the tie is broken, which it logs. For one thread.
  bool is_up() const;

  uint32_t mtu() const;

  /// Zero when it is not known, or is made up, as a veth's is.
  uint32_t gbps() const;

 private:
  using Mac = std::array<char, 6>;

  bool is_removed() const;
  bool has_another_mac() const;
  Mac mac() const;
  std::optional<ifreq> ask(unsigned long request, void* details = nullptr) const;

  std::string name_;
  Fd socket_;  // Any socket will do for asking.
  Tie tie_;
  int first_index_ = 0;
  Mac first_mac_{};
  mutable bool removed_ = false;  // For good: the kernel has unbound the port's sockets.
  mutable bool other_mac_ = false;
};

/// Whether the kernel routes onwards what arrives for `address`, of which af_packet takes only a
/// copy. `proc` is where procfs is.
bool kernel_forwards(const std::string& interface, const IpAddress& address,
                     const std::string& proc = "/proc");

}  // namespace braid::net
