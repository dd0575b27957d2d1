// Reads WQEs from a client, which may change them at any moment.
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

/// Copies bytes out of a ring. The fence keeps the compiler from reading the ring again in place of
/// the copy, so what has been checked is what is used.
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

/// `wqe` is a snapshot, and `payload` is where its SGEs or its inline data are in the ring. The
/// request points into `sges`, or to the inline data.
inline SendRequest read_send(const channel::SendWqe& wqe, const uint8_t* payload,
                             const ibv_qp_cap& capacity, Sges& sges) {
  using channel::SendWqe;
  const std::optional<Operation> operation = operation_of(wqe.opcode);
  SendRequest request{.id = wqe.id,
                      .operation = operation.value_or(Operation::kSend),
                      .signaled = (wqe.flags & SendWqe::kSignaled) != 0,
                      .fenced = (wqe.flags & SendWqe::kFenced) != 0,
                      .completion_fenced = (wqe.flags & SendWqe::kCompletionFenced) != 0,
                      .is_inline = (wqe.flags & SendWqe::kInline) != 0,
                      .immediate = wqe.immediate,
                      .rkey = wqe.rkey,
                      .remote_address = wqe.remote_address,
                      .operand = wqe.operand,
                      .compare = wqe.compare};
  if (!operation ||
      wqe.count > (request.is_inline ? capacity.max_inline_data : capacity.max_send_sge)) {
    request.error = Status::kLocalOperation;
  } else if (request.is_inline) {
    request.inline_data = {payload, wqe.count};
  } else {
    snapshot(sges.data(), payload, wqe.count * sizeof(Sge));
    request.sges = std::span(sges).first(wqe.count);
  }
  return request;
}

/// The request points into `sges`.
inline ReceiveRequest read_receive(const uint8_t* at, uint32_t max_sges, Sges& sges) {
  channel::ReceiveWqe wqe;
  snapshot(&wqe, at, sizeof wqe);
  const uint32_t count = std::min(wqe.count, max_sges);
  snapshot(sges.data(), at + sizeof wqe, count * sizeof(Sge));
  return {wqe.id, std::span(sges).first(count),
          (wqe.flags & channel::ReceiveWqe::kCompletionFenced) != 0};
}

/// How far the daemon has come in one ring. The totals wrap.
struct RingPosition {
  /// Whether the client's count of posted WQEs fits the ring. The shim's always does.
  bool may_advance_to(uint32_t posted, uint32_t capacity) const {
    return posted - taken <= capacity - held();
  }

  uint32_t held() const { return taken - retired; }

  uint32_t taken = 0;
  uint32_t retired = 0;
};

}  // namespace braid::device
