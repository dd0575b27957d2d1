// Packets as the engine sees them: decoded, in host order.
#pragma once

#include <cstdint>

#include "transport/base/bytes.h"
#include "transport/wire/bit_vector.h"
#include "transport/wire/format.h"

namespace braid::wire {

/// What every packet says about whose it is.
struct Connection {
  uint16_t flow = 0;
  uint32_t destination_qp = 0;
  uint32_t source_qp = 0;

  /// The same fields in an answer.
  Connection reversed() const { return {flow, source_qp, destination_qp}; }
};

/// Any packet with a data header. Fields that its opcode does not carry are zero.
struct DataPacket {
  Connection connection;
  Opcode opcode = Opcode::kSend;
  uint8_t tag = 0;
  bool ack_request = false;
  bool retransmission = false;
  bool timeout = false;
  uint8_t padding = 0;
  uint16_t fsn = 0;
  uint16_t una = 0;
  uint16_t posn = 0;
  uint16_t csn = 0;
  uint16_t msn = 0;
  uint32_t desired_gbps = 0;
  uint32_t timestamp = 0;
  uint32_t rkey = 0;
  uint32_t length = 0;     // Of the whole write or read.
  uint32_t immediate = 0;  // The program's four bytes, never swapped.
  uint64_t address = 0;
  uint64_t operand = 0;  // The addend, the value to swap in, or the value that an atomic found.
  uint64_t compare = 0;
  Bytes payload;  // Without the padding that `padding` discloses.

  bool is_response() const {
    return opcode == Opcode::kReadResponse || opcode == Opcode::kAtomicResponse;
  }
};

struct Ack {
  Connection connection;
  AckStatus status = AckStatus::kInOrder;
  uint8_t backoff_code = 0;
  uint8_t ce_count = 0;
  uint8_t tag = 0;
  uint16_t cumulative_fsn = 0;
  uint16_t max_fsn = 0;
  uint16_t cdmsn = 0;
  uint16_t active_ports = 0;
  uint16_t permitted_gbps = 0;  // In a kFlowUnsupported NAK, the number of flows supported.
  uint32_t echoed_timestamp = 0;
  BitVector received;
  BitVector refused;

  /// If so it acknowledges nothing: its FSN and MSN fields name the offending packet.
  bool names_offender() const {
    return status != AckStatus::kInOrder && status != AckStatus::kSelective &&
           status != AckStatus::kBrnr;
  }
};

struct RnrCancel {
  Connection connection;
  uint8_t flows_available = 0;
  uint8_t tag = 0;
  uint16_t posted_csn = 0;
  uint16_t permitted_gbps = 0;
};

struct Echo {
  Connection connection;
  ControlType type = ControlType::kEchoRequest;
  uint16_t identifier = 0;
  uint32_t timestamp = 0;
  uint8_t tag = 0;
  EchoState state = EchoState::kNoError;
  uint16_t flow_count = 0;
  uint16_t active_ports = 0;
  Bytes payload;
};

}  // namespace braid::wire
