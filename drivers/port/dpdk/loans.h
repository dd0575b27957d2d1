#pragma once

#include <rte_mbuf.h>

#include <array>

#include "drivers/port/port.h"

namespace braid::dpdk {

/// Frames in three parts, the second of which is still in the program's memory. That is only for a
/// driver that copies them before its transmit call returns.
class Loans {
 public:
  static bool suit(std::string_view driver) {
    return driver == "net_vhost" || driver == "net_af_packet";
  }

  /// `frame` holds all of the datagram but its payload. At most a burst of them is out at a time.
  void attach(rte_mbuf* frame, const Datagram& datagram) {
    auto& [payload, tail] = parts_[next_++ % parts_.size()];
    describe(tail, datagram.tail(), nullptr);
    describe(payload, datagram.borrowed(), &tail);
    frame->data_len -= payload.data_len + tail.data_len;
    frame->nb_segs = 3;
    frame->next = &payload;
  }

  /// Makes a frame that the driver did not take whole, so that it can wait.
  static void repay(rte_mbuf* frame) {
    const rte_mbuf* payload = std::exchange(frame->next, nullptr);
    if (payload == nullptr) return;
    std::memcpy(rte_pktmbuf_mtod_offset(frame, void*, frame->data_len), payload->buf_addr,
                payload->data_len);
    frame->data_len = frame->pkt_len;
    frame->nb_segs = 1;
  }

 private:
  static void describe(rte_mbuf& part, Bytes bytes, rte_mbuf* next) {
    part.buf_addr = const_cast<uint8_t*>(bytes.data());  // It is only read.
    part.data_len = bytes.size();
    part.next = next;
    rte_mbuf_refcnt_set(&part, 2);  // It has no pool, so the driver's free must not be the last.
  }

  std::array<std::array<rte_mbuf, 2>, Port::kBurst> parts_{};
  size_t next_ = 0;
};

}  // namespace braid::dpdk
