// ICMP (RFC 792) and ICMPv6 (RFC 4443), as far as a host that only answers needs them.
#pragma once

#include <cstdint>

#include "drivers/port/ip/frame.h"

namespace braid::net {

enum class IcmpKind : uint8_t { kMalformed, kEchoRequest, kTooBig, kOther };

IcmpKind classify_icmp(const IpPacket& packet);

/// Turns an echo request's payload into the reply's, in place.
IpPacket echo_reply_to(const IpPacket& request);

}  // namespace braid::net
