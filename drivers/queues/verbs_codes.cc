#include "drivers/queues/verbs_codes.h"

#include <array>

#include "braid/verbs.h"

namespace braid::device {
namespace {

ibv_wc_status status_of(Status status) {
  switch (status) {
    case Status::kSuccess:
      return IBV_WC_SUCCESS;
    case Status::kFlushed:
      return IBV_WC_WR_FLUSH_ERR;
    case Status::kLocalLength:
      return IBV_WC_LOC_LEN_ERR;
    case Status::kLocalOperation:
      return IBV_WC_LOC_QP_OP_ERR;
    case Status::kLocalProtection:
      return IBV_WC_LOC_PROT_ERR;
    case Status::kRemoteInvalidRequest:
      return IBV_WC_REM_INV_REQ_ERR;
    case Status::kRemoteAccess:
      return IBV_WC_REM_ACCESS_ERR;
    case Status::kRemoteOperation:
      return IBV_WC_REM_OP_ERR;
    case Status::kRetryExceeded:
      return IBV_WC_RETRY_EXC_ERR;
    case Status::kRnrRetryExceeded:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case Status::kResponseTimeout:
      return IBV_WC_RESP_TIMEOUT_ERR;
    case Status::kLocalAccess:
      return IBV_WC_LOC_ACCESS_ERR;
    case Status::kBadResponse:
      return IBV_WC_BAD_RESP_ERR;
  }
  return IBV_WC_GENERAL_ERR;
}

ibv_wc result_of(const Completion& completion, ibv_wc_opcode opcode) {
  return {.wr_id = completion.id,
          .status = status_of(completion.status),
          .opcode = opcode,
          .vendor_err = completion.fully_executed ? BRAID_VENDOR_ERR_EXECUTED : 0,
          .byte_len = completion.length};
}

}  // namespace

ibv_wc send_result(const Completion& completion) {
  const Operation operation = completion.operation;
  if (is_write(operation)) return result_of(completion, IBV_WC_RDMA_WRITE);
  if (is_read(operation)) return result_of(completion, IBV_WC_RDMA_READ);
  if (operation == Operation::kFetchAdd) return result_of(completion, IBV_WC_FETCH_ADD);
  if (operation == Operation::kCompareSwap) return result_of(completion, IBV_WC_COMP_SWAP);
  return result_of(completion, IBV_WC_SEND);
}

ibv_wc receive_result(const Completion& completion) {
  ibv_wc result = result_of(completion, IBV_WC_RECV);
  if (is_write(completion.operation)) result.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  if (is_read(completion.operation)) result.opcode = BRAID_WC_RECV_RDMA_READ_WITH_IMM;
  if (completion.operation != Operation::kSend) {
    result.wc_flags = IBV_WC_WITH_IMM;
    result.imm_data = completion.immediate;
  }
  return result;
}

ibv_event_type event_for(const Failure& failure) {
  if (!failure.by_peer_request) return IBV_EVENT_QP_FATAL;
  if (failure.status == Status::kRemoteAccess) return IBV_EVENT_QP_ACCESS_ERR;
  return failure.status == Status::kRemoteInvalidRequest ? IBV_EVENT_QP_REQ_ERR
                                                         : IBV_EVENT_QP_FATAL;
}

const char* state_name(ibv_qp_state state) {
  constexpr std::array kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < kNames.size() ? kNames[state] : "an unknown state";
}

}  // namespace braid::device
