// The MetaRoCE 1.0 headers, byte for byte (specification, chapter 8).
#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/base/bytes.h"
#include "transport/base/time.h"

namespace braid::wire {

inline constexpr uint16_t kDefaultUdpPort = 2766;
inline constexpr uint32_t kMinMtu = 256;
inline constexpr uint32_t kMaxMtu = 8192;
inline constexpr uint32_t kMaxFlows = 4096;
inline constexpr uint32_t kMaxPlanes = 16;
inline constexpr uint32_t kMaxPacketsPerMessage = 65536;
inline constexpr uint8_t kMaxCeCount = 15;

enum class Opcode : uint8_t {
  kSend = 0xc0,
  kSendImmediateLast = 0xc1,
  kWriteImmediateLast = 0xc2,
  kSendInvalidateLast = 0xc3,
  kSendLast = 0xc4,
  kWrite = 0xc6,
  kWriteImmediate = 0xc7,
  kRead = 0xcc,
  kReadImmediate = 0xcd,
  kReadResponse = 0xcf,
  kRnrCancel = 0xd0,
  kAck = 0xd1,
  kAtomicResponse = 0xd2,
  kFetchAdd = 0xd4,
  kCompareSwap = 0xd5,
  kReliableControl = 0xde,
  kUnreliableControl = 0xdf,
};

inline constexpr uint8_t kTransportMask = 0xe0;
inline constexpr uint8_t kTransportMetaRoce = 0xc0;

/// The two RNR values carry a back-off code in their low bits.
enum class AckStatus : uint8_t {
  kInOrder = 0x00,
  kSelective = 0x01,
  kHrnr = 0x20,
  kBrnr = 0x40,
  kFlowUnsupported = 0x60,
  kInvalidRequest = 0x61,
  kAccessError = 0x62,
  kOperationalError = 0x63,
};

inline constexpr uint8_t kBackoffMask = 0x1f;
inline constexpr uint8_t kMaxBackoffCode = 15;

constexpr Nanos backoff_time(uint8_t code) {
  return code == 0 ? 0ns : Nanos(5us) * (1 << (code < kMaxBackoffCode ? code : kMaxBackoffCode));
}

/// The shortest back-off that is at least `time`, or the longest there is.
constexpr uint8_t backoff_code(Nanos time) {
  uint8_t code = 0;
  while (code < kMaxBackoffCode && backoff_time(code) < time) ++code;
  return code;
}

enum class ControlType : uint16_t { kEchoRequest = 0, kEchoResponse = 1 };

enum class EchoState : uint8_t {
  kNoError = 0,
  kUnknownQp = 1,
  kUnknownTag = 3,
  kForeignSource = 4,
  kForeignDestination = 5,
  kFlowUnsupported = 6,
};

struct BaseHeader {
  static constexpr int kVersionShift = 12;
  static constexpr uint16_t kFlowMask = 0x0fff;

  Opcode opcode;
  uint8_t reserved;
  Be16 version_and_flow;
  Be32 destination_qp;
  Be32 source_qp;
};

/// The specification's METH.
struct DataHeader {
  static constexpr uint8_t kAckRequest = 0x80;
  static constexpr uint8_t kRetransmission = 0x40;
  static constexpr uint8_t kTimeout = 0x20;
  static constexpr uint8_t kPaddingMask = 0x0f;

  Be16 fsn;
  Be16 una;
  uint8_t tag;
  uint8_t flags;
  Be16 posn;
  Be16 csn;
  Be16 msn;
  Be32 desired_gbps;
  Be32 timestamp;
};

/// The specification's RETH.
struct RemoteHeader {
  Be64 address;
  Be32 rkey;
  Be32 length;
};

struct AtomicHeader {
  Be64 address;
  Be32 rkey;
  Be64 operand;
  Be64 compare;
};

struct AckHeader {
  uint8_t ce_count;
  uint8_t tag;
  Be16 cumulative_fsn;
  Be16 max_fsn;
  uint8_t status;
  uint8_t reserved;
  Be16 cdmsn;
  Be16 active_ports;
  Be16 reserved_rate;
  Be16 permitted_gbps;
  Be32 echoed_timestamp;
};

struct RnrCancelHeader {
  uint8_t flows_available;
  uint8_t tag;
  Be16 posted_csn;
  Be16 reserved;
  Be16 permitted_gbps;
};

struct ControlHeader {
  Be16 type;
  Be16 identifier;
  Be32 timestamp;
};

struct EchoHeader {
  uint8_t tag;
  EchoState state;
  Be16 flow_count;
  Be16 reserved;
  Be16 active_ports;
};

static_assert(sizeof(BaseHeader) == 12 && sizeof(DataHeader) == 20 && sizeof(RemoteHeader) == 16);
static_assert(sizeof(AtomicHeader) == 28 && sizeof(AckHeader) == 20);
static_assert(sizeof(RnrCancelHeader) == 8 && sizeof(ControlHeader) == 8 &&
              sizeof(EchoHeader) == 8);

inline constexpr size_t kMcrcBytes = 4;
inline constexpr size_t kBitVectorBytes = 32;
inline constexpr size_t kMaxAckBytes = sizeof(BaseHeader) + sizeof(AckHeader) + 2 * kBitVectorBytes;

/// The longest headers of a full packet: those of the last packet of a write with immediate.
inline constexpr size_t kMaxHeaderBytes =
    sizeof(BaseHeader) + sizeof(DataHeader) + sizeof(RemoteHeader) + sizeof(uint32_t);

/// What a packet buffer has room for beyond the payload, whichever the framing.
inline constexpr size_t kMaxFramingBytes = kMcrcBytes;
inline constexpr size_t kMaxOverheadBytes = kMaxHeaderBytes + kMaxFramingBytes;
inline constexpr size_t kMaxPacketBytes = kMaxMtu + kMaxOverheadBytes;

}  // namespace braid::wire
