#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "transport/base/list.h"
#include "transport/copy/copy.h"
#include "transport/wire/codec.h"
#include "transport/wire/roce.h"

namespace braid {

class Receiver;
class Tag;
class UdQp;
struct OutboundMessage;

/// One client's part of a burst: the packets, their buffers, and the copies of their payloads. The
/// engine plans a batch, movers make its copies, and the engine then retires it.
struct Batch {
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
    size_t copies_end;  // The packet's loads are those after the previous packet's, up to here.
  };

  // Assigns by field, so that the compiler builds the copy in place. Copying it whole would stall.
  void add(const Copy& copy) {
    copies.emplace_back() = {copy.mover,  copy.view,     copy.address,   copy.buffer,
                             copy.length, copy.kind,     copy.reduction, false,
                             copy.owner,  copy.sequence, copy.dependent};
  }

  /// Takes a buffer to transmit, whose headers are written and whose loads have just been added.
  void add(const Datagram& packet, OutboundMessage* message, UdQp* ud_qp = nullptr) {
    datagrams.push_back(packet);
    sources.push_back({message, ud_qp, copies.size()});
  }

  bool has_failed_load(size_t packet) const {
    const size_t first = packet > 0 ? sources[packet - 1].copies_end : 0;
    return std::any_of(copies.data() + first, copies.data() + sources[packet].copies_end,
                       [](const Copy& copy) { return copy.failed; });
  }

  Link<Batch> link{this};
  Direction direction = Direction::kReceive;
  uint8_t plane = 0;
  std::vector<Datagram> datagrams;  // The port's buffers, which the batch owns.
  std::vector<Arrival> arrivals;
  std::deque<UdArrival> ud_arrivals;  // Copies point into these, so they must not move.
  std::vector<Source> sources;        // One for each datagram to transmit.

  std::vector<Copy> copies;
  size_t started = 0;   // How many of the first copies have gone to their movers.
  size_t finished = 0;  // How many of the first copies have their results.
  bool has_failures = false;
};

}  // namespace braid
