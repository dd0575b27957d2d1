#include "transport/message/packetizer.h"

#include <algorithm>

#include "transport/message/send_end.h"
#include "transport/message/tag.h"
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

void plan_copies(Bytes buffer, const SgeList& sges, uint64_t offset, Access access, uint64_t pd,
                 const MrTable& mrs, Batch& batch, CopyOwner* owner, uint16_t sequence) {
  const Copy::Kind kind = access == kLocalWrite ? Copy::Kind::kStore : Copy::Kind::kLoad;
  sges.for_each_piece(offset, buffer.size(), [&](const Sge& piece) {
    const Mr* found = mrs.find(piece.key, pd, piece.address, piece.length, access);
    const Mr& mr = found != nullptr ? *found : kGoneMr;
    batch.add_copy(kind, mr, mr.translate(piece.address), buffer.first(piece.length), owner,
                   sequence);
    buffer = buffer.subspan(piece.length);
    return found != nullptr;
  });
}

uint32_t describe_fragment(const Fragment& fragment, const TagOwner& qp, wire::DataPacket& packet) {
  const OutboundMessage& message = *fragment.message;
  const bool last = fragment.posn + 1U == message.packets;
  packet.opcode = opcode_for(message.operation, last, qp.send_last);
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

  const uint32_t size = last ? message.length - fragment.posn * qp.mtu : qp.mtu;
  packet.padding = wire::padding_for(size);
  if (last && is_send(message.operation)) {
    packet.padding = message.ends_first ? padding_that_shows_marking(size) : padding_of_last(size);
  }
  return size;
}

void gather(const Fragment& fragment, MutableBytes payload, const TagOwner& qp,
            const MrTable& mrs) {
  OutboundMessage& message = *fragment.message;
  message.tag->use_in_batch(message, qp.batches->open_number());
  const uint64_t offset = message.offset + uint64_t{fragment.posn} * qp.mtu;
  if (message.flags.is_inline) {
    std::copy_n(message.inline_data.data() + offset, payload.size(), payload.data());
    return;
  }
  const Access access = is_response(message.operation) ? kRemoteRead : kLocalRead;
  plan_copies(payload, message.sges, offset, access, qp.pd, mrs, qp.batches->open_batch());
}

}  // namespace braid
