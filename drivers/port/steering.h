#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace braid {

/// How arriving packets are shared among a port's queues.
enum class Steering : uint8_t {
  kNone,  // There is one queue, or the other end of a virtual link chooses.
  kRss,   // By a hash of the addresses and UDP ports.
  kByQp,  // MetaRoCE by steered_queue, and the rest to any queue.
};

/// Offset in the UDP payload of the destination QP's low byte, in both MetaRoCE and RoCEv2.
inline constexpr size_t kSteeringByte = 7;

inline uint32_t steered_queue(uint32_t destination_qp, uint32_t queues) {
  return (destination_qp & (std::bit_ceil(queues) - 1)) % queues;
}

}  // namespace braid
