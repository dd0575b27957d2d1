#pragma once

#include <cstdint>

#include "transport/base/counters.h"
#include "transport/wire/datagram.h"

namespace braid {

/// The stage between a port and the engine. It turns the body that the engine writes into what the
/// port sends, and back: by a checksum, padding or encryption. Each engine has its own.
/// The base header stays first and readable, since ports steer packets to workers by it.
class Framing {
 public:
  virtual ~Framing() = default;

  /// What `seal` adds to a full packet. At most wire::kMaxFramingBytes.
  virtual uint32_t overhead_bytes() const = 0;

  /// Whether packets travel in IP, so that an envelope has the sender's true address.
  virtual bool has_ip_header() const { return true; }

  /// Called once the payload has been loaded. Works in the packet's own buffer.
  virtual void seal(Datagram& packet) = 0;

  /// Checks a received packet, and narrows `packet` to its body. False, having counted the reason,
  /// if the packet must be dropped. `upcoming` is null or the next packet's data, for prefetching.
  virtual bool open(Datagram& packet, const uint8_t* upcoming, Counters& counters) = 0;
};

}  // namespace braid
