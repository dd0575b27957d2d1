// Addresses and options of the kernel's sockets, for either version of IP.
#pragma once

#include <netinet/in.h>

#include <bit>

#include "transport/base/ip_address.h"

namespace braid::net {

/// An address and a UDP port, as the kernel takes them.
union Endpoint {
  static Endpoint of(const IpAddress& address, uint16_t port) {
    if (address.is_v4())
      return {.v4 = {AF_INET, htons(port), std::bit_cast<in_addr>(address.v4())}};
    return {.v6 = {AF_INET6, htons(port), 0, std::bit_cast<in6_addr>(address)}};
  }

  IpAddress address() const {
    return any.sa_family == AF_INET ? IpAddress::from_v4(std::bit_cast<IpAddress::V4>(v4.sin_addr))
                                    : std::bit_cast<IpAddress>(v6.sin6_addr);
  }
  uint16_t port() const { return ntohs(v4.sin_port); }
  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }

  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

/// False when this kernel does not have the option, or this user may not set it.
template <class Value>
bool try_option(int socket, int level, int name, const Value& value) {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

}  // namespace braid::net
