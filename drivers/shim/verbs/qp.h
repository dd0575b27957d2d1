#pragma once

#include <span>

#include "drivers/shim/verbs/context.h"

namespace braid::shim {

/// The program's end of a send or receive ring. As on a NIC, a WQE's slot is free again only when
/// its completion has been polled.
struct WorkRing {
  explicit WorkRing(Qp* qp) : flush_link(qp) {}

  bool has_room(uint32_t capacity) const {
    return written - retired.load(std::memory_order_acquire) < capacity;
  }

  /// Only the one CQ that the ring reports to calls this, under its lock.
  void retire(uint32_t count) {
    retired.store(retired.load(std::memory_order_relaxed) + count, std::memory_order_release);
  }

  pthread_mutex_t posting = PTHREAD_MUTEX_INITIALIZER;
  uint32_t written = 0;  // WQEs ever written, published or not.
  std::atomic<uint32_t> retired = 0;
  Link<Qp> flush_link;  // Under its CQ's `arming`.
};

/// The program's end of one `ibv_qp`, which is a UD QP or one tag of an RC QP. The daemon's end is
/// a device::WorkQueue. The methods are in post.cc.
struct Qp {
  static Qp& of(ibv_qp* qp) { return *reinterpret_cast<Qp*>(qp); }
  static Qp& of(ibv_qp_ex* qp) { return *reinterpret_cast<Qp*>(qp); }

  ibv_qp& verbs() { return extended.qp_base; }
  bool is_ud() const { return extended.qp_base.qp_type == IBV_QPT_UD; }
  channel::QueueHeader& header() const { return *reinterpret_cast<channel::QueueHeader*>(memory); }

  channel::SendWqe& send_wqe(uint32_t position) const {
    return *reinterpret_cast<channel::SendWqe*>(memory + layout.send_offset(position));
  }

  // These write a send WQE, with `sends.posting` held. Each returns an errno.
  int begin_send(uint8_t opcode, uint64_t id, unsigned flags, channel::SendWqe*& wqe);
  int set_sges(channel::SendWqe& wqe, std::span<const ibv_sge> sges) const;
  int append_inline(channel::SendWqe& wqe, const void* data, size_t length) const;
  int set_destination(channel::SendWqe& wqe, const ibv_ah* address, uint32_t qp_number,
                      uint32_t qkey) const;
  void publish_sends();

  int post_receives(ibv_recv_wr* first, ibv_recv_wr** bad, uint32_t flags);

  ibv_qp_ex extended{};
  Context* context = nullptr;
  uint8_t* memory = nullptr;
  DoorbellBit doorbell_bit;
  uint32_t worker = 0;
  ibv_qp_cap capacity{};
  channel::QueueLayout layout{capacity};
  bool signals_all = false;
  WorkRing sends{this};
  WorkRing receives{this};
  Link<Qp> sender_link{this};  // In its send CQ's `senders`.
  uint32_t async_events = 0;   // Given to the program, under the context's `tables`.

  // Between ibv_wr_start and ibv_wr_complete.
  channel::SendWqe* building = nullptr;
  int building_error = 0;
};

/// Gives the QP its ibv_wr_* calls, unless it asks for an operation that the device lacks.
bool install_builders(ibv_qp_ex& qp, ibv_qp_type type, uint64_t operations);

/// The program's end of an `ibv_srq`.
struct Srq {
  static Srq& of(ibv_srq* srq) { return *reinterpret_cast<Srq*>(srq); }

  ibv_srq& verbs() { return base; }
  channel::QueueHeader& header() const { return *reinterpret_cast<channel::QueueHeader*>(memory); }

  ibv_srq base{};
  uint8_t* memory = nullptr;
  DoorbellBit doorbell_bit;
  ibv_qp_cap capacity{};
  channel::QueueLayout layout{capacity};
  pthread_mutex_t posting = PTHREAD_MUTEX_INITIALIZER;
  uint32_t written = 0;
  uint32_t async_events = 0;  // Given to the program, under the context's `tables`.
};

}  // namespace braid::shim
