#include "transport/message/packetizer.h"

#include <algorithm>

#include "transport/message/send_end.h"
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

// Below this, a copy costs less than a packet in three parts.
constexpr size_t kShortestLoan = 1024;

Access access_for(const OutboundMessage& message) {
  return is_response(message.operation) ? kRemoteRead : kLocalRead;
}

uint64_t offset_of(const Fragment& fragment, const TagOwner& qp) {
  return fragment.message->offset + uint64_t{fragment.posn} * qp.mtu;
}

/// Where a range of a local buffer is, if it is in one piece.
struct Whereabouts {
  const Mr* mr = nullptr;
  uint64_t address = 0;
};

Whereabouts locate(const SgeList& sges, uint64_t offset, uint64_t length, Access access,
                   uint64_t pd, const MessageContext& context) {
  Whereabouts found;
  sges.for_each_piece(offset, length, [&](const Sge& piece) {
    if (piece.length < length) return false;
    found.mr = context.mrs.find(piece.key, pd, piece.address, piece.length, access);
    if (found.mr != nullptr) found.address = found.mr->translate(piece.address);
    return false;
  });
  return found;
}

}  // namespace

bool name_copies(const Copy& whole, const SgeList& sges, uint64_t offset, Access access,
                 uint64_t pd, MessageContext& context) {
  uint8_t* buffer = whole.buffer;
  return sges.for_each_piece(offset, whole.length, [&](const Sge& piece) {
    const Mr* mr = context.mrs.find(piece.key, pd, piece.address, piece.length, access);
    if (mr == nullptr) return false;
    context.copies.add({.space = mr->space,
                        .view = mr->view,
                        .address = mr->translate(piece.address),
                        .buffer = buffer,
                        .length = piece.length,
                        .kind = whole.kind,
                        .owner = whole.owner,
                        .failed = whole.failed});
    buffer += piece.length;
    return true;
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

void gather(const Fragment& fragment, bool resent, MutableBytes payload, const TagOwner& qp,
            MessageContext& context) {
  OutboundMessage& message = *fragment.message;
  const uint64_t offset = offset_of(fragment, qp);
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
  if (!name_copies(copy, message.sges, offset, access_for(message), qp.pd, context)) {
    failed = true;
  }
}

bool lend(const Fragment& fragment, MutableBytes payload, Datagram& out, const TagOwner& qp,
          MessageContext& context) {
  OutboundMessage& message = *fragment.message;
  // A program may change memory that its peer is reading, and the mCRC would then be wrong.
  if (payload.size() < kShortestLoan || is_response(message.operation)) return false;
  const auto [mr, address] =
      locate(message.sges, offset_of(fragment, qp), payload.size(), kLocalRead, qp.pd, context);
  if (mr == nullptr || mr->view == nullptr) return false;
  out.payload = mr->view->at(address);
  out.payload_offset = payload.data() - out.data;
  out.payload_bytes = payload.size();
  context.copies.add({.space = mr->space,
                      .view = mr->view,
                      .address = address,
                      .buffer = payload.data(),
                      .length = 0,
                      .kind = Copy::Kind::kLoad,
                      .owner = message.tag,
                      .failed = &message.faulted,
                      .lent = out.payload_bytes});
  return true;
}

bool carry(Bytes payload, const SgeList& sges, uint64_t pd, const MessageContext& context,
           Carried& carried) {
  if (payload.size() > kMaxCarriedBytes) return false;
  const auto [mr, address] = locate(sges, 0, payload.size(), kLocalWrite, pd, context);
  if (mr == nullptr || mr->view != nullptr || mr->access != kLocalWrite) return false;
  carried = {payload, address};
  return true;
}

bool scatter(Bytes payload, const SgeList& sges, uint64_t offset, bool& faulted, const void* owner,
             uint64_t pd, MessageContext& context) {
  const Copy copy{.buffer = const_cast<uint8_t*>(payload.data()),  // A store only reads it.
                  .length = static_cast<uint32_t>(payload.size()),
                  .kind = Copy::Kind::kStore,
                  .owner = owner,
                  .failed = &faulted};
  return name_copies(copy, sges, offset, kLocalWrite, pd, context);
}

}  // namespace braid
