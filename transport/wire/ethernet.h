// MetaRoCE carried directly by Ethernet (4.1): no IP, UDP or mCRC, and no frame under 60 bytes.
#pragma once

#include <algorithm>

#include "transport/wire/codec.h"
#include "transport/wire/datagram.h"

namespace braid::wire {

/// The specification assigns none. This is IEEE 802's second for local use, as Meta's software has.
inline constexpr uint16_t kDefaultEtherType = 0x88b6;

inline constexpr size_t kLeastEthernetPayload = 46;

/// Takes the place of `seal`, for a packet that borrows nothing.
inline void fit_to_ethernet(Datagram& datagram) {
  datagram.size -= kMcrcBytes;
  if (datagram.size >= kLeastEthernetPayload) return;
  const size_t fill = kLeastEthernetPayload - datagram.size;
  if (classify(datagram.bytes()) == Kind::kData) {
    datagram.data[sizeof(BaseHeader) + offsetof(DataHeader, flags)] += fill;
  }
  std::fill_n(datagram.data + datagram.size, fill, 0);
  datagram.size = kLeastEthernetPayload;
}

}  // namespace braid::wire
