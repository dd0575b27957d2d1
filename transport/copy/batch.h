#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "transport/base/list.h"
#include "transport/base/time.h"
#include "transport/copy/mr_table.h"
#include "transport/wire/codec.h"
#include "transport/wire/roce.h"

namespace braid {

class Receiver;
class Tag;
class UdQp;
struct OutboundMessage;
struct SentPacket;
struct TxFlow;

/// One client's part of a burst: the packets, their buffers, and the copies of their payloads. The
/// engine plans a batch, movers make its copies, and the engine then retires it.
struct Batch {
  static constexpr size_t kMaxPackets = 64;

  enum class Direction : uint8_t { kReceive, kTransmit };

  /// A received data packet, which is marked as received when the batch retires.
  struct Arrival {
    Arrival(const Origin& from, Bytes body) : origin(from), packet(wire::decode_data(body)) {}

    Origin origin;
    wire::DataPacket packet;
    Receiver* receiver = nullptr;
    Tag* tag = nullptr;
    bool is_repeat = false;     // Its POSN has been placed already.
    bool is_unmatched = false;  // A response that no request waits for.
  };

  /// A received UD packet, whose receive completes when the batch retires.
  struct UdArrival {
    UdQp* qp;
    uint16_t csn;
    std::array<uint8_t, roce::kGrhBytes> grh;
  };

  /// Where a packet to transmit comes from: a message of an RC QP, a UD QP, or neither for a reply.
  struct Source {
    OutboundMessage* message;
    UdQp* ud_qp;
    size_t first_copy;
    TxFlow* flow;  // This and `sent` are null unless the packet is of a message.
    SentPacket* sent;
  };

  /// Adds a copy between `buffer` and `address`, which is in the program and within `mr`.
  void add_copy(Copy::Kind kind, const Mr& mr, uint64_t address, Bytes buffer, CopyOwner* owner,
                uint16_t sequence, bool dependent = false) {
    copies.emplace_back(mr.mover, mr.view, address, const_cast<uint8_t*>(buffer.data()),
                        static_cast<uint32_t>(buffer.size()), kind, mr.reduction, false, owner,
                        sequence, dependent);
  }

  /// Takes an empty buffer for a packet to transmit. The packet's loads are the copies added next.
  Datagram& add_packet(const Datagram& buffer, OutboundMessage* message, TxFlow* flow,
                       SentPacket* sent) {
    sources.emplace_back(message, nullptr, copies.size(), flow, sent);
    return datagrams.emplace_back(buffer);
  }

  /// The same for a packet of a UD QP, or for a reply.
  Datagram& add_packet(const Datagram& buffer, UdQp* ud_qp = nullptr) {
    sources.emplace_back(nullptr, ud_qp, copies.size(), nullptr, nullptr);
    return datagrams.emplace_back(buffer);
  }

  bool is_finished() const { return finished == copies.size(); }

  bool has_failed_load(size_t packet) const {
    const size_t end = packet + 1 < sources.size() ? sources[packet + 1].first_copy : copies.size();
    return std::any_of(copies.data() + sources[packet].first_copy, copies.data() + end,
                       [](const Copy& copy) { return copy.failed; });
  }

  /// Empties a batch that has retired. The vectors keep their memory, apart from `heap`.
  void clear() {
    datagrams.clear();
    arrivals.clear();
    ud_arrivals.clear();
    sources.clear();
    copies.clear();
    started = finished = 0;
    has_failures = false;
    if (!is_late) return;
    is_late = is_spilled = false;
    heap = std::vector<uint8_t>();
    late_link.unlink();
  }

  Link<Batch> link{this};
  Direction direction = Direction::kReceive;
  uint8_t plane = 0;
  std::vector<Datagram> datagrams;  // The port's buffers, which the batch owns.
  size_t buffers = 0;               // How many there were when it was submitted.
  std::vector<Arrival> arrivals;
  std::vector<UdArrival> ud_arrivals;  // Copies point into it, so it is reserved for a whole burst.
  std::vector<Source> sources;         // One for each datagram to transmit.

  std::vector<Copy> copies;
  size_t started = 0;   // How many of the first copies have gone to their movers.
  size_t finished = 0;  // How many of the first copies have their results.
  bool has_failures = false;

  Nanos submitted_at{};
  bool is_late = false;     // It could not retire as soon as it was submitted.
  bool is_spilled = false;  // It has given its buffers back. See spill.h.
  size_t unbuffered = 0;    // How many of the last datagrams to transmit are on the heap.
  std::vector<uint8_t> heap;
  Link<Batch> late_link{this};  // In BatchPool::late, or waiting for a plane's buffers.
};

}  // namespace braid
