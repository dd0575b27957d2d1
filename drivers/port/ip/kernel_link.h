#pragma once

#include <net/if.h>

#include <cstdint>
#include <optional>
#include <string>

#include "drivers/os/bare/fd.h"
#include "drivers/port/ip/frame.h"

namespace braid::net {

/// One of the kernel's network interfaces.
class KernelLink {
 public:
  /// Which of the interface's properties must stay as they were when the port opened.
  enum class Fixed : uint8_t { kNothing, kIndex, kIndexAndMac };

  /// Throws when there is no interface of that name.
  explicit KernelLink(std::string name, Fixed fixed = Fixed::kNothing);

  /// The name of the interface on which the kernel has this address.
  static std::optional<std::string> name_with(const IpAddress& address);

  const std::string& name() const { return name_; }

  /// Also false, with a log line, once a fixed property has changed. For one thread only.
  bool is_up() const;

  uint32_t mtu() const;

  /// Zero when the speed is unknown, or is made up, as a veth's is.
  uint32_t gbps() const;

 private:
  bool is_removed() const;
  bool has_another_mac() const;
  MacAddress mac() const;
  std::optional<ifreq> ask(unsigned long request, void* details = nullptr) const;

  std::string name_;
  Fd socket_;  // Only for ioctl.
  Fixed fixed_;
  int first_index_ = 0;
  MacAddress first_mac_{};
  mutable bool removed_ = false;  // Permanent: the kernel has unbound the port's sockets.
  mutable bool other_mac_ = false;
};

/// Whether the kernel forwards packets that arrive for `address`. It can, because af_packet takes
/// only a copy of each. `proc` is where procfs is mounted.
bool kernel_forwards(const std::string& interface, const IpAddress& address,
                     const std::string& proc = "/proc");

}  // namespace braid::net
