// Packets to bytes and back. A "body" is a packet without what its framing adds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/wire/packet.h"

namespace braid::wire {

enum class Kind : uint8_t {
  kData,
  kAck,
  kRnrCancel,
  kEcho,
  kUnknownControl,
  kUnknownOpcode,  // Only the base header can be read.
  kTooShort,
  kForeignTransport,
  kWrongVersion,
};

/// Checks what 8.1.5 asks of every packet. A body may be given only to the decoder of its kind,
/// which then cannot read past its end.
Kind classify(Bytes body);

inline Connection decode_connection(Bytes body) {
  const auto& base = header_at<BaseHeader>(body.data());
  return {static_cast<uint16_t>(base.version_and_flow & BaseHeader::kFlowMask), base.destination_qp,
          base.source_qp};
}

DataPacket decode_data(Bytes body);
Ack decode_ack(Bytes body);
RnrCancel decode_rnr_cancel(Bytes body);
Echo decode_echo(Bytes body);

/// Writes the headers and returns their size. The payload and its padding are the caller's.
size_t encode_headers(const DataPacket& packet, uint8_t* out);

/// Replaces the timestamp in the headers of a data packet.
void set_timestamp(uint8_t* body, uint32_t timestamp);

/// Each writes a whole body and returns its size.
size_t encode(const Ack& ack, uint8_t* out);
size_t encode(const RnrCancel& cancel, uint8_t* out);
size_t encode(const Echo& echo, uint8_t* out);

constexpr uint8_t padding_for(size_t payload_bytes) { return -payload_bytes % 4; }

}  // namespace braid::wire
