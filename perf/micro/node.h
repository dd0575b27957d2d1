// A benchmark's client of one lab node.
#pragma once

#include <array>
#include <future>
#include <span>
#include <vector>

#include "drivers/channel/socket.h"
#include "perf/sweep/end/adapter.h"

namespace braid::micro {

using sweep::owned;
using sweep::require_success;

/// One region and one CQ, and QPs that share them.
struct Node {
  Node(const char* socket, size_t bytes, bool shared, int completions)
      : adapter(adapter_of(socket)),
        memory(adapter.allocate(bytes, shared)),
        region(owned(ibv_reg_mr(adapter.pd.get(), memory.get(), bytes, sweep::kAccess),
                     ibv_dereg_mr, "ibv_reg_mr")),
        cq(owned(ibv_create_cq(adapter.context.get(), completions, nullptr, nullptr, 0),
                 ibv_destroy_cq, "ibv_create_cq")) {}

  static sweep::Adapter adapter_of(const char* socket) {
    setenv(channel::kSocketVariable, socket, 1);
    return sweep::Adapter("");
  }

  ibv_qp* add_qp(uint32_t sends, uint32_t receives) {
    ibv_qp_init_attr init{.send_cq = cq.get(),
                          .recv_cq = cq.get(),
                          .cap = {sends, receives, 1, 1},
                          .qp_type = IBV_QPT_RC};
    qps.push_back(owned(ibv_create_qp(adapter.pd.get(), &init), ibv_destroy_qp, "ibv_create_qp"));
    sweep::initialise(qps.back().get());
    return qps.back().get();
  }

  void add_qps(uint32_t count, uint32_t sends, uint32_t receives) {
    for (; count > 0; --count) add_qp(sends, receives);
  }

  /// Connects the last `count` QPs here to the last `count` of the peer, in order.
  void connect_last(uint32_t count, const Node& peer) const {
    for (; count > 0; --count) {
      sweep::connect(qps[qps.size() - count].get(), peer.adapter.gid,
                     peer.qps[peer.qps.size() - count]->qp_num, adapter.mtu);
    }
  }

  /// Adds `count` QPs here that send, and as many there that receive. A call to a daemon is mostly
  /// waiting, so the two nodes make theirs at the same time.
  void connect_to(Node& peer, uint32_t sends, uint32_t receives = 1, uint32_t count = 1) {
    auto there = std::async(std::launch::async, [&] { peer.add_qps(count, 1, receives); });
    add_qps(count, sends, 1);
    there.get();
    there = std::async(std::launch::async, [&] { peer.connect_last(count, *this); });
    connect_last(count, peer);
    there.get();
  }

  ibv_sge piece(size_t offset, uint32_t bytes) const {
    return {reinterpret_cast<uint64_t>(memory.get() + offset), bytes, region->lkey};
  }

  /// Signaled, with the QP's index as its id.
  void post(size_t qp, ibv_wr_opcode opcode, ibv_sge source, const ibv_sge& target) const {
    ibv_send_wr request{.wr_id = qp,
                        .sg_list = &source,
                        .num_sge = 1,
                        .opcode = opcode,
                        .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {target.addr, target.lkey};
    post(qp, request);
  }

  void post(size_t qp, ibv_send_wr& list) const {
    ibv_send_wr* bad = nullptr;
    require_success(ibv_post_send(qps[qp].get(), &list, &bad), "ibv_post_send");
  }

  void post_receive(size_t qp, ibv_sge room) const {
    ibv_recv_wr request{.wr_id = qp, .sg_list = &room, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    require_success(ibv_post_recv(qps[qp].get(), &request, &bad), "ibv_post_recv");
  }

  /// Throws for a completion that failed.
  std::span<const ibv_wc> poll() {
    const int count = checked(ibv_poll_cq(cq.get(), polled.size(), polled.data()), "poll");
    for (const ibv_wc& completion : std::span(polled).first(count)) {
      if (completion.status != IBV_WC_SUCCESS) {
        throw std::runtime_error(ibv_wc_status_str(completion.status));
      }
    }
    return std::span(polled).first(count);
  }

  sweep::Adapter adapter;
  sweep::Allocation memory;
  sweep::Owned<ibv_mr> region;
  sweep::Owned<ibv_cq> cq;
  std::vector<sweep::Owned<ibv_qp>> qps;
  std::array<ibv_wc, 64> polled;
};

}  // namespace braid::micro
