#include "test/fuzz/client.h"

#include <bit>

namespace braid::fuzz {
namespace {

uint32_t some_length(Input& input) { return input.one_of({8U, 0U, 1U, 100U, 256U, 257U, 1000U}); }

}  // namespace

ibv_qp_cap some_capacity(Input& input) {
  return {.max_send_wr = input.one_of({8U, 1U, 3U, 0U}),
          .max_recv_wr = input.one_of({8U, 1U, 3U, 0U}),
          .max_send_sge = input.one_of({1U, 2U, kMaxSges, 0U}),
          .max_recv_sge = input.one_of({1U, 2U, kMaxSges, 0U}),
          .max_inline_data = input.one_of({0U, kMaxInlineBytes})};
}

ibv_ah_attr vector_to(const IpAddress& peer) {
  return {.grh = {.dgid = std::bit_cast<ibv_gid>(peer)}, .is_global = 1, .port_num = 1};
}

channel::ModifyQp move_to(ibv_qp_state state, bool is_ud, const IpAddress& peer, uint32_t peer_qp) {
  uint32_t mask = IBV_QP_STATE;
  if (state == IBV_QPS_INIT) {
    mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  } else if (state == IBV_QPS_RTR && !is_ud) {
    mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (state == IBV_QPS_RTS) {
    mask |= IBV_QP_SQ_PSN;
    if (!is_ud) {
      mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
  }
  return {.mask = mask,
          .attributes = {.qp_state = state,
                         .path_mtu = IBV_MTU_256,
                         .qkey = kQkey,
                         .dest_qp_num = peer_qp,
                         .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                            IBV_ACCESS_REMOTE_ATOMIC,
                         .ah_attr = vector_to(peer),
                         .max_rd_atomic = 2,
                         .max_dest_rd_atomic = 2,
                         .min_rnr_timer = 1,
                         .port_num = 1,
                         .timeout = 8,
                         .retry_cnt = 2,
                         .rnr_retry = 2}};
}

void Rings::post_send(Input& input, channel::SendWqe entry, const SomeRange& some_range) const {
  const uint32_t position = header().sends_posted;
  uint8_t* const first = memory + channel::QueueLayout(capacity).send_offset(position);
  entry.opcode = input.below(8);  // The first seven are offered.
  if (entry.opcode == IBV_WR_LOCAL_INV) entry.opcode = BRAID_WR_RDMA_READ_WITH_IMM;
  entry.flags = input.byte() ^ channel::SendWqe::kSignaled;
  const bool atomic =
      entry.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || entry.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  const uint32_t length = atomic ? kAtomicBytes : some_length(input);
  if (entry.opcode != IBV_WR_SEND && entry.opcode != IBV_WR_SEND_WITH_IMM) {
    const Sge remote = some_range(length);
    entry.remote_address = remote.address;
    entry.rkey = remote.key;
  }

  uint8_t* end = first + sizeof entry;
  if ((entry.flags & channel::SendWqe::kInline) != 0) {
    entry.count = length;
  } else {
    entry.count = std::min(1 + input.below(3), capacity.max_send_sge);
    for (int i = 0; i < entry.count; ++i) end = store(end, some_range(length / entry.count));
  }
  store(first, entry);
  input.spoil(MutableBytes(first, end));
  header().sends_posted = position + 1;
}

void Rings::post_receive(Input& input, const SomeRange& some_range) const {
  const uint32_t position = header().receives_posted;
  uint8_t* const first = memory + channel::QueueLayout(capacity).receive_offset(position);
  const uint32_t count = std::min(1 + input.below(3), capacity.max_recv_sge);
  uint8_t* end = store(first, channel::ReceiveWqe{position, count, input.byte()});
  for (uint32_t i = 0; i < count; ++i) end = store(end, some_range(some_length(input)));
  input.spoil(MutableBytes(first, end));
  header().receives_posted = position + 1;
}

}  // namespace braid::fuzz
