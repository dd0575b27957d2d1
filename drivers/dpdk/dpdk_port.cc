#include "drivers/dpdk/dpdk_port.h"

#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>
#include <vector>

#include "drivers/dpdk/ethdev.h"
#include "drivers/net/interface.h"
#include "drivers/port/capture.h"
#include "transport/base/ring.h"

namespace braid::dpdk {
namespace {

constexpr size_t kMaxLooped = 256;
constexpr size_t kMaxUnresolved = 256;
constexpr size_t kMaxBacklog = kMaxUnresolved + 2 * Port::kBurst;

// A datagram starts at the same place whatever the IP version.
constexpr size_t kDatagramOffset = net::Interface::kMaxHeaderBytes;

rte_mbuf* mbuf_of(const Datagram& datagram) { return static_cast<rte_mbuf*>(datagram.buffer); }

MutableBytes frame_of(rte_mbuf* mbuf) { return {rte_pktmbuf_mtod(mbuf, uint8_t*), mbuf->data_len}; }

class DpdkPort final : public Port {
 public:
  explicit DpdkPort(const PortSettings& settings)
      : ethdev_(settings),
        interface_(settings, ethdev_.mac(), counters, [this](Bytes frame) { send_copy(frame); }) {
    backlog_.reserve(kMaxBacklog + kBurst);
    unresolved_.reserve(kMaxUnresolved);
  }

  // A thread with no lcore would bypass the pool's cache.
  void attach_thread() override {
    if (rte_lcore_id() == LCORE_ID_ANY) rte_thread_register();
  }

  size_t receive(std::span<Datagram> burst, Nanos now) override {
    std::array<rte_mbuf*, kBurst> mbufs;
    const size_t room = std::min(burst.size(), kBurst);
    // Neither the wire nor the loop may starve the other.
    size_t arrived =
        rte_eth_rx_burst(ethdev_.id(), 0, mbufs.data(), looped_.empty() ? room : room / 2);
    for (rte_mbuf* mbuf : std::span(mbufs).first(arrived)) {
      rte_prefetch0(rte_pktmbuf_mtod(mbuf, void*));
      ++counters.rx_frames;
      counters.rx_frame_bytes += mbuf->pkt_len;
      if (capture != nullptr) capture->write(frame_of(mbuf));
    }
    while (arrived < room && !looped_.empty()) mbufs[arrived++] = looped_.pop_front();

    size_t count = 0;
    for (rte_mbuf* mbuf : std::span(mbufs).first(arrived)) {
      // A frame that spans buffers is beyond the MTU, and its first part fails the length check.
      if (interface_.unwrap(frame_of(mbuf), burst[count], now)) {
        burst[count++].buffer = mbuf;
      } else {
        rte_pktmbuf_free(mbuf);
      }
    }
    if (count < arrived && interface_.neighbours().take_news()) retry_unresolved(now);
    return count;
  }

  void release(std::span<const Datagram> datagrams) override {
    for (const Datagram& datagram : datagrams) rte_pktmbuf_free(mbuf_of(datagram));
  }

  std::span<Datagram> transmit_buffers(Nanos now) override {
    if (flush(now) || looped_.size() >= kMaxLooped || !refill()) return {};
    return buffers_;
  }

  void send(size_t count, Nanos now) override {
    for (const Datagram& datagram : std::span(buffers_).first(count)) route(datagram, now);
    spent_ = count;
    flush(now);
  }

  bool flush(Nanos now) override {
    if (backlog_.empty()) return false;
    const size_t sent = rte_eth_tx_burst(ethdev_.id(), 0, backlog_.data(), backlog_.size());
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(sent));
    if (sent > 0) stalled_since_ = kNever;
    if (backlog_.empty()) return false;

    stalled_since_ = std::min(stalled_since_, now);
    if (now - stalled_since_ < kStallLimit) return true;
    counters.tx_stalled += backlog_.size();
    rte_pktmbuf_free_bulk(backlog_.data(), backlog_.size());
    backlog_.clear();
    return false;
  }

  bool maintain(Nanos /*now*/) override {
    // What was already waiting at the last call has waited long enough.
    counters.tx_unresolved += overdue_;
    release(std::span(unresolved_).first(overdue_));
    unresolved_.erase(unresolved_.begin(), unresolved_.begin() + static_cast<ptrdiff_t>(overdue_));
    overdue_ = unresolved_.size();

    const bool up = ethdev_.link_up();
    if (!std::exchange(was_up_, up) && up) interface_.neighbours().announce();
    return up;
  }

  int wake_fd() const override { return ethdev_.interrupt_fd(); }

  void set_wakeups(bool on) override {
    if (wake_fd() < 0) return;
    (on ? rte_eth_dev_rx_intr_enable : rte_eth_dev_rx_intr_disable)(ethdev_.id(), 0);
  }

  uint32_t link_gbps() const override { return ethdev_.link_gbps(); }

 private:
  bool refill() {
    std::array<rte_mbuf*, kBurst> mbufs;
    if (spent_ > 0 && rte_pktmbuf_alloc_bulk(ethdev_.pool(), mbufs.data(), spent_) != 0) {
      ++counters.tx_no_buffers;
      return false;
    }
    for (; spent_ > 0; --spent_) {
      rte_mbuf* mbuf = mbufs[spent_ - 1];
      buffers_[spent_ - 1] = {.data = rte_pktmbuf_mtod(mbuf, uint8_t*) + kDatagramOffset,
                              .buffer = mbuf};
    }
    return true;
  }

  void route(const Datagram& datagram, Nanos now) {
    rte_mbuf* mbuf = mbuf_of(datagram);
    const MutableBytes frame = interface_.wrap(datagram, now);
    if (frame.empty()) {
      postpone(datagram);
      return;
    }
    mbuf->data_off = frame.data() - static_cast<uint8_t*>(mbuf->buf_addr);
    mbuf->pkt_len = mbuf->data_len = frame.size();
    if (interface_.is_local(datagram.envelope.peer)) {
      if (capture != nullptr) capture->write(frame);
      looped_.push_back(mbuf);
    } else {
      enqueue(mbuf);
    }
  }

  void postpone(const Datagram& datagram) {
    const bool routable = interface_.next_hop(datagram.envelope.peer) != nullptr;
    if (routable && unresolved_.size() < kMaxUnresolved) {
      unresolved_.push_back(datagram);
      return;
    }
    ++(routable ? counters.tx_unresolved : counters.tx_unroutable);
    rte_pktmbuf_free(mbuf_of(datagram));
  }

  void retry_unresolved(Nanos now) {
    const size_t waiting = unresolved_.size();
    std::array<Datagram, kMaxUnresolved> retried;
    std::ranges::copy(unresolved_, retried.begin());
    unresolved_.clear();
    for (const Datagram& datagram : std::span(retried).first(overdue_)) route(datagram, now);
    const size_t first_recent = std::exchange(overdue_, unresolved_.size());
    for (size_t i = first_recent; i < waiting; ++i) route(retried[i], now);
  }

  void send_copy(Bytes frame) {
    rte_mbuf* mbuf = rte_pktmbuf_alloc(ethdev_.pool());
    if (mbuf == nullptr) return;
    mbuf->pkt_len = mbuf->data_len = frame.size();
    std::ranges::copy(frame, frame_of(mbuf).begin());
    enqueue(mbuf);
  }

  void enqueue(rte_mbuf* mbuf) {
    if (backlog_.size() >= kMaxBacklog) {
      ++counters.tx_stalled;
      rte_pktmbuf_free(mbuf);
      return;
    }
    ++counters.tx_frames;
    counters.tx_frame_bytes += mbuf->pkt_len;
    if (capture != nullptr) capture->write(frame_of(mbuf));
    backlog_.push_back(mbuf);
  }

  Ethdev ethdev_;  // Its pool takes every buffer with it.
  net::Interface interface_;
  std::array<Datagram, kBurst> buffers_;
  size_t spent_ = kBurst;           // This many at the front of `buffers_` have no mbuf.
  std::vector<rte_mbuf*> backlog_;  // Frames that the device has not taken yet.
  Nanos stalled_since_ = kNever;
  Ring<rte_mbuf*> looped_;
  std::vector<Datagram> unresolved_;
  size_t overdue_ = 0;
  bool was_up_ = false;
};

}  // namespace

std::unique_ptr<Port> open_port(const PortSettings& settings) {
  return std::make_unique<DpdkPort>(settings);
}

}  // namespace braid::dpdk
