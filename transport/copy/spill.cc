#include "transport/copy/spill.h"

#include <algorithm>
#include <cassert>

namespace braid {
namespace {

// Whatever points into `from` then points to the same offset of `to`. Copies of tails, atomics and
// UD headers point elsewhere, and stay as they are.
void rebase(Batch& batch, Bytes from, uint8_t* to) {
  const auto offset_of = [&](const uint8_t* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(from.data());
  };
  for (Copy& copy : batch.copies) {
    if (offset_of(copy.buffer) < from.size()) copy.buffer = to + offset_of(copy.buffer);
  }
  for (Batch::Arrival& arrival : batch.arrivals) {
    Bytes& payload = arrival.packet.payload;
    const size_t offset = offset_of(payload.data());
    if (offset < from.size()) payload = {to + offset, payload.size()};
  }
}

}  // namespace

void spill(Batch& batch, std::vector<Datagram>& freed) {
  assert(!batch.is_spilled);
  batch.is_spilled = true;
  size_t bytes = 0;
  for (const Datagram& packet : batch.datagrams) bytes += packet.size;
  batch.heap.resize(bytes);

  uint8_t* next = batch.heap.data();
  for (Datagram& packet : batch.datagrams) {
    std::copy_n(packet.data, packet.size, next);
    rebase(batch, packet.bytes(), next);
    freed.emplace_back(packet).data = nullptr;
    packet.data = next;
    packet.buffer = nullptr;
    next += packet.size;
  }
  if (batch.direction == Batch::Direction::kTransmit) {
    batch.unbuffered = batch.datagrams.size();
  } else {
    batch.datagrams.clear();
  }
}

size_t refill(Batch& batch, std::span<const Datagram> buffers) {
  assert(batch.is_finished());
  const size_t count = std::min(batch.unbuffered, buffers.size());
  for (const Datagram& buffer : buffers.first(count)) {
    Datagram& packet = batch.datagrams[batch.datagrams.size() - batch.unbuffered--];
    std::copy_n(packet.data, packet.size, buffer.data);
    packet.data = buffer.data;
    packet.buffer = buffer.buffer;
  }
  return count;
}

}  // namespace braid
