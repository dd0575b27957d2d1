// The verbs, with their objects owned. One test process can be a client of several lab nodes. What
// should not fail throws.
#pragma once

#include <braid/verbs.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "test/support/lab.h"
#include "transport/base/bytes.h"

namespace braid::test {

template <class T>
using Handle = std::unique_ptr<T, int (*)(T*)>;

inline constexpr int kFullAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

/// An open device and a protection domain.
struct Hca {
  explicit Hca(const std::string& socket);

  /// Waits for it, and acknowledges it.
  ibv_async_event next_event() const;

  Handle<ibv_context> context;
  Handle<ibv_pd> pd;
  ibv_gid gid{};
};

/// Registered heap memory, zero at first.
struct Memory {
  Memory(const Hca& hca, size_t size, int access = kFullAccess);

  uint64_t address(size_t offset = 0) const {
    return reinterpret_cast<uint64_t>(bytes.data()) + offset;
  }
  ibv_sge piece(size_t offset, uint32_t length) const {
    return {address(offset), length, mr->lkey};
  }
  ibv_sge whole() const { return piece(0, bytes.size()); }

  std::vector<uint8_t> bytes;
  Handle<ibv_mr> mr;
};

struct LinkOptions {
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t timeout = 22;  // Two minutes with its retries.
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;
  uint32_t psn = 0x123456;
  uint8_t traffic_class = 0;
  uint8_t read_depth = 16;
};

/// An RC QP, or a tag of one, with a CQ for each of its queues.
class RcQp {
 public:
  static constexpr ibv_qp_cap kCapacity{256, 256, 16, 16, 512};

  explicit RcQp(const Hca& owner, ibv_qp_cap capacity = kCapacity, ibv_srq* srq = nullptr);
  RcQp(RcQp& first, uint8_t tag);

  /// Each returns ibv_modify_qp's result.
  int move_to(ibv_qp_state to);
  int to_init();
  int to_rtr(const ibv_gid& peer, uint32_t peer_qp, const LinkOptions& options = {});
  int to_rts(const LinkOptions& options = {});

  /// From RESET or INIT to RTS.
  void connect(const ibv_gid& peer, uint32_t peer_qp, const LinkOptions& options = {});
  ibv_qp_state state() const;

  /// Each returns the post's result. Requests are signaled, and numbered from 0 on each queue. An
  /// ibv_sge also serves for remote memory, since a region's two keys are the same.
  int post(ibv_wr_opcode opcode, ibv_sge local, ibv_sge remote = {}, unsigned flags = 0);
  int receive(ibv_sge into);

  /// Each waits for the queue's next completion.
  ibv_wc next_send() const { return next_completion(send_cq.get()); }
  ibv_wc next_receive() const { return next_completion(receive_cq.get()); }
  static ibv_wc next_completion(ibv_cq* cq);

  static constexpr uint32_t kImmediate = 0x11223344;  // And the operand of an atomic is 1.

  const Hca& hca;
  Handle<ibv_cq> send_cq;
  Handle<ibv_cq> receive_cq;
  Handle<ibv_qp> qp{nullptr, ibv_destroy_qp};

 private:
  ibv_qp_init_attr attributes(ibv_qp_cap capacity) const;

  uint64_t sends_ = 0;
  uint64_t receives_ = 0;
};

void connect(RcQp& a, RcQp& b, const LinkOptions& options = {});

/// Posts a list of one-packet requests, and has `to` drop their packets until all have been sent.
/// So the refusal of one request cannot hold back a later one. `from` needs the profile
/// `fixed-window`, since any other may have a window of one packet.
void post_ahead_of_any_answer(RcQp& from, RcQp& to, ibv_send_wr& list);

/// Clients of nodes 0 and 1, each with 1 MiB and a QP that is not connected yet.
struct TwoNodes {
  explicit TwoNodes(Lab& used = Lab::shared()) : lab(used) {}

  Lab& lab;
  Hca hca_a{lab.socket(0)};
  Hca hca_b{lab.socket(1)};
  Memory memory_a{hca_a, 1 << 20};
  Memory memory_b{hca_b, 1 << 20};
  RcQp a{hca_a};
  RcQp b{hca_b};
};

}  // namespace braid::test
