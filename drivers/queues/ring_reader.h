// Reading work requests from a client, which may change them at any moment.
#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#include "drivers/channel/rings.h"
#include "transport/message/work.h"

namespace braid::device {

static_assert(channel::kMaxWqeSges == kMaxSges && channel::kMaxWqeBytes == kMaxRequestBytes);
static_assert(sizeof(Sge) == sizeof(ibv_sge) && offsetof(Sge, key) == offsetof(ibv_sge, lkey));

using Sges = std::array<Sge, kMaxSges>;

/// What is checked must be our own copy, and the compiler must not go back to the original.
inline void snapshot(void* to, const uint8_t* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

inline std::optional<Operation> operation_of(uint8_t opcode) {
  switch (opcode) {
    case IBV_WR_SEND:
      return Operation::kSend;
    case IBV_WR_SEND_WITH_IMM:
      return Operation::kSendImmediate;
    case IBV_WR_RDMA_WRITE:
      return Operation::kWrite;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return Operation::kWriteImmediate;
    case IBV_WR_RDMA_READ:
      return Operation::kRead;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return Operation::kFetchAdd;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return Operation::kCompareSwap;
    case BRAID_WR_RDMA_READ_WITH_IMM:
      return Operation::kReadImmediate;
    default:
      return std::nullopt;
  }
}

/// `entry` is a snapshot, and `payload` is where its SGEs or its inline data are in the ring. The
/// request points into `sges`, or to the inline data.
inline SendRequest read_send(const channel::SendWqe& entry, const uint8_t* payload,
                             const ibv_qp_cap& capacity, Sges& sges) {
  using channel::SendWqe;
  const std::optional<Operation> operation = operation_of(entry.opcode);
  SendRequest request{.id = entry.id,
                      .operation = operation.value_or(Operation::kSend),
                      .signaled = (entry.flags & SendWqe::kSignaled) != 0,
                      .fenced = (entry.flags & SendWqe::kFenced) != 0,
                      .completion_fenced = (entry.flags & SendWqe::kCompletionFenced) != 0,
                      .is_inline = (entry.flags & SendWqe::kInline) != 0,
                      .immediate = entry.immediate,
                      .rkey = entry.rkey,
                      .remote_address = entry.remote_address,
                      .operand = entry.operand,
                      .compare = entry.compare};
  if (!operation ||
      entry.count > (request.is_inline ? capacity.max_inline_data : capacity.max_send_sge)) {
    request.error = Status::kLocalOperation;
  } else if (request.is_inline) {
    request.inline_data = {payload, entry.count};
  } else {
    snapshot(sges.data(), payload, entry.count * sizeof(Sge));
    request.sges = std::span(sges).first(entry.count);
  }
  return request;
}

/// The request points into `sges`.
inline ReceiveRequest read_receive(const uint8_t* at, uint32_t max_sges, Sges& sges) {
  channel::ReceiveWqe entry;
  snapshot(&entry, at, sizeof entry);
  const uint32_t count = std::min(entry.count, max_sges);
  snapshot(sges.data(), at + sizeof entry, count * sizeof(Sge));
  return {entry.id, std::span(sges).first(count),
          (entry.flags & channel::ReceiveWqe::kCompletionFenced) != 0};
}

/// How far the daemon has come in one ring. The totals wrap.
struct RingPosition {
  /// The shim never posts beyond the capacity, so a client that does has written the ring itself.
  bool may_advance_to(uint32_t posted, uint32_t capacity) const {
    return posted - taken <= capacity - held();
  }

  uint32_t held() const { return taken - retired; }

  uint32_t taken = 0;
  uint32_t retired = 0;
};

}  // namespace braid::device
