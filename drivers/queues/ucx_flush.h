// The read with which UCX waits until its earlier writes are in the peer's memory.
//
// On a Mellanox NIC, UCX reads an MR that it keeps for this purpose. On any other device it has no
// such MR, but it still posts the read, with the key that it uses for "none". It never looks at the
// bytes. Nothing that a device reports changes this, and UCX_FENCE_MODE=weak avoids the read only
// by leaving requests on different devices unordered.
//
// So the device sends that one request as a read of no bytes, which names no memory and completes
// after the QP's earlier writes are in place.
#pragma once

#include <cstdint>

#include "transport/message/work.h"

namespace braid::device {

/// No MR has this key, so no read that could have succeeded is taken for a flush.
inline constexpr uint32_t kUcxFlushKey = 0xff;

inline bool is_ucx_flush(const SendRequest& request) {
  constexpr uint32_t kBytes = 8;
  return request.rkey == kUcxFlushKey && request.operation == Operation::kRead &&
         request.remote_address == 0 && request.sges.size() == 1 &&
         request.sges.front().length == kBytes;
}

}  // namespace braid::device
