#include "transport/message/packetizer.h"

#include <algorithm>

#include "transport/wire/codec.h"

namespace braid {
namespace {

using wire::Opcode;

Opcode opcode_for(Operation operation, bool last, bool send_last) {
  switch (operation) {
    case Operation::kSend:
      return last && send_last ? Opcode::kSendLast : Opcode::kSend;
    case Operation::kSendImmediate:
      return last ? Opcode::kSendImmediateLast : Opcode::kSend;
    case Operation::kWrite:
      return Opcode::kWrite;
    case Operation::kWriteImmediate:
      return last ? Opcode::kWriteImmediateLast : Opcode::kWriteImmediate;
    case Operation::kRead:
      return Opcode::kRead;
    case Operation::kReadImmediate:
      return Opcode::kReadImmediate;
    case Operation::kFetchAdd:
      return Opcode::kFetchAdd;
    case Operation::kCompareSwap:
      return Opcode::kCompareSwap;
    case Operation::kReadResponse:
      return Opcode::kReadResponse;
    case Operation::kAtomicResponse:
      break;
  }
  return Opcode::kAtomicResponse;
}

}  // namespace
bool name_copies(Copy copy, const SegmentList& segments, uint64_t offset, Access access,
                 uint64_t domain, MessageContext& context) {
  return segments.for_each_piece(offset, copy.length, [&](const Segment& piece) {
    const Region* region =
        context.regions.find(piece.key, domain, piece.address, piece.length, access);
    if (region == nullptr) return false;
    copy.space = region->space;
    copy.address = region->translate(piece.address);
    copy.length = piece.length;
    context.copies.add(copy);
    copy.buffer += piece.length;
    return true;
  });
}

uint32_t describe_fragment(const Fragment& fragment, const Carrier& carrier,
                           wire::DataPacket& packet) {
  const OutboundMessage& message = *fragment.message;
  const bool last = fragment.posn + 1U == message.packets;
  packet.opcode = opcode_for(message.operation, last, carrier.send_last);
  packet.posn = fragment.posn;
  packet.csn = message.csn;
  packet.msn = message.msn;
  packet.address = message.remote_address;
  packet.rkey = message.rkey;
  packet.length = message.length;
  packet.immediate = message.immediate;
  packet.operand = message.operand;
  packet.compare = message.compare;
  if (expects_response(message.operation)) return 0;

  const uint32_t size = last ? message.length - fragment.posn * carrier.mtu : carrier.mtu;
  packet.padding = wire::padding_for(size);
  // With no padding disclosed, a receiver must cut up to three surplus bytes off a send (5.2.5),
  // and a buffer that is slightly too small would lose data without an error.
  if (last && size > 0 && packet.padding == 0 && is_send(message.operation)) packet.padding = 4;
  return size;
}

void gather(const Fragment& fragment, bool resent, MutableBytes payload, const Carrier& carrier,
            MessageContext& context) {
  OutboundMessage& message = *fragment.message;
  const uint64_t offset = message.offset + uint64_t{fragment.posn} * carrier.mtu;
  if (message.is_inline) {
    std::copy_n(message.inline_data.data() + offset, payload.size(), payload.data());
    return;
  }
  bool& failed = resent && is_response(message.operation) ? message.withdrawn : message.faulted;
  const Copy copy{.buffer = payload.data(),
                  .length = static_cast<uint32_t>(payload.size()),
                  .kind = Copy::Kind::kLoad,
                  .owner = message.tag,
                  .failed = &failed};
  const Access access = is_response(message.operation) ? kRemoteRead : kLocalRead;
  if (!name_copies(copy, message.segments, offset, access, carrier.domain, context)) failed = true;
}

bool scatter(Bytes payload, const SegmentList& segments, uint64_t offset, bool& faulted,
             const void* owner, uint64_t domain, MessageContext& context) {
  const Copy copy{.buffer = const_cast<uint8_t*>(payload.data()),  // A store only reads it.
                  .length = static_cast<uint32_t>(payload.size()),
                  .kind = Copy::Kind::kStore,
                  .owner = owner,
                  .failed = &faulted};
  return name_copies(copy, segments, offset, kLocalWrite, domain, context);
}

}  // namespace braid
