// Connection set-up between daemons: one UD packet from QP 1 to QP 1 for each message. The steps
// are those of InfiniBand's connection manager but the format is Braid's own, under a vendor's
// class, so that a RoCE NIC never takes it for an offer of RC.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/channel/cm_protocol.h"

namespace braid::cm {

enum class Kind : uint8_t {
  kRequest = 1,
  kDatagramRequest = 2,  // Only asks for a UD QP's number, so the reply ends the handshake.
  kWait = 3,             // The message has arrived, and the program has yet to answer.
  kReply = 4,
  kReady = 5,
  kReject = 6,
  kDisconnect = 7,
  kDisconnected = 8,
};

/// With InfiniBand's numbers, since programs read them as an event's status.
enum class Reason : uint8_t {
  kNone = 0,
  kGaveUp = 4,
  kNoListener = 8,
  kStale = 10,
  kByProgram = 28
};

struct Message {
  /// A MAD's base version, management class and class version.
  static constexpr std::array<uint8_t, 3> kSignature{1, 0x0b, 1};

  /// The header of an answer.
  Message reversed(Kind answer, Reason why = Reason::kNone) const {
    return {kSignature, answer, receiver, sender, port_space, receiver_port, sender_port, why};
  }

  std::array<uint8_t, 3> signature = kSignature;
  Kind kind{};
  Be32 sender{};
  Be32 receiver{};  // Zero until the sender has heard from the receiver.
  Be16 port_space{};
  Be16 sender_port{};
  Be16 receiver_port{};
  Reason reason = Reason::kNone;
  std::array<uint8_t, 25> reserved{};
  channel::CmOffer offer{};
};
static_assert(sizeof(Message) == 256);

}  // namespace braid::cm
