#include "drivers/port/dpdk/dpdk_port.h"

#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>

#include "drivers/port/capture.h"
#include "drivers/port/dpdk/ethdev.h"
#include "drivers/port/ip/interface.h"
#include "transport/base/ring.h"

namespace braid::dpdk {
namespace {

constexpr size_t kMaxLooped = 256;
constexpr size_t kMaxUnresolved = 256;
constexpr size_t kMaxBacklog = kMaxUnresolved + 2 * Port::kBurst;

constexpr Nanos kAnswerTime = 2ms;

// A datagram starts at the same place whatever the IP version.
constexpr size_t kDatagramOffset = net::Interface::kMaxHeaderBytes;

rte_mbuf* mbuf_of(const Datagram& datagram) { return static_cast<rte_mbuf*>(datagram.buffer); }

MutableBytes frame_of(rte_mbuf* mbuf) { return {rte_pktmbuf_mtod(mbuf, uint8_t*), mbuf->data_len}; }

// The value of `tx_offload` that tells a device where the IPv4 header is.
uint64_t checksum_request(const PortSettings& settings) {
  const size_t tag_bytes = settings.vlan != 0 ? sizeof(net::VlanTag) : 0;
  return rte_mbuf_tx_offload(sizeof(net::EthernetHeader) + tag_bytes, sizeof(net::Ipv4Header), 0, 0,
                             0, 0, 0);
}

// A header that the device calls bad is checked again, and so is dropped and counted.
net::ChecksumBy checker_of(const rte_mbuf* mbuf) {
  const bool good = (mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD;
  return good ? net::ChecksumBy::kDevice : net::ChecksumBy::kSoftware;
}

// Prefetches the headers and the CRC, which cover a short frame. Hardware prefetches a long one.
void prefetch_ends(Bytes frame) {
  rte_prefetch0(frame.data());
  rte_prefetch0(frame.data() + RTE_CACHE_LINE_SIZE);
  rte_prefetch0(frame.data() + frame.size() - 1);
}

// Prefetches the lines that a short frame will be written to, which the device has last read.
void prefetch_for_headers(rte_mbuf* mbuf) {
  constexpr size_t kBytes = 3 * size_t{RTE_CACHE_LINE_SIZE};
  for (size_t at = 0; at < kBytes; at += RTE_CACHE_LINE_SIZE) {
    __builtin_prefetch(rte_pktmbuf_mtod(mbuf, uint8_t*) + at, 1);
  }
}

class DpdkPort final : public Port {
 public:
  DpdkPort(const PortSettings& settings, std::shared_ptr<Ethdev> ethdev, uint16_t queue)
      : ethdev_(std::move(ethdev)),
        id_(ethdev_->id(queue)),
        queue_(queue),
        pool_(ethdev_->pool()),
        checksum_request_(ethdev_->facts().checksum_offload ? checksum_request(settings) : 0),
        interface_(settings, ethdev_->interface_state(), counters,
                   [this](Bytes frame) { send_copy(frame); }) {
    facts = ethdev_->facts();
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
    // Leaves half of the burst for looped-back packets, so that neither source starves the other.
    const size_t from_wire = looped_.empty() ? room : room / 2;
    size_t arrived = id_ ? rte_eth_rx_burst(*id_, queue_, mbufs.data(), from_wire) : 0;
    for (rte_mbuf* mbuf : std::span(mbufs).first(arrived)) {
      prefetch_ends(frame_of(mbuf));
      ++counters.rx_frames;
      counters.rx_frame_bytes += mbuf->pkt_len;
      if (capture != nullptr) capture->write(frame_of(mbuf));
    }
    while (arrived < room && !looped_.empty()) mbufs[arrived++] = looped_.pop_front();

    size_t count = 0;
    for (rte_mbuf* mbuf : std::span(mbufs).first(arrived)) {
      // A frame that spans buffers is beyond the MTU, and its first part fails the length check.
      if (interface_.unwrap(frame_of(mbuf), burst[count], now, checker_of(mbuf))) {
        burst[count++].buffer = mbuf;
      } else {
        rte_pktmbuf_free(mbuf);
      }
    }
    if (!unresolved_.empty() && interface_.neighbours().poll_newly_resolved())
      retry_unresolved(now);
    return count;
  }

  void release(std::span<const Datagram> datagrams) override {
    for (const Datagram& datagram : datagrams) rte_pktmbuf_free(mbuf_of(datagram));
  }

  std::span<Datagram> transmit_buffers(Nanos now) override {
    if (is_backed_up(now) || !refill()) return {};
    return buffers_;
  }

  void take_buffers(size_t count) override { spent_ = std::max(spent_, count); }

  size_t send(std::span<const Datagram> packets, Nanos now) override {
    if (is_backed_up(now)) return 0;
    packets = packets.first(std::min(packets.size(), kBurst));
    for (const Datagram& packet : packets) {
      packet.data != nullptr ? route(packet, now) : rte_pktmbuf_free(mbuf_of(packet));
    }
    send_backlog(now);
    refill();  // Now, so that the prefetches have ended when the next packet is written.
    return packets.size();
  }

  // Keeps the worker polling while a neighbour's reply is due: the reply may reach another queue or
  // the kernel, and would then not wake this worker.
  bool flush(Nanos now) override {
    return send_backlog(now) || (!unresolved_.empty() && now < answer_due_at_);
  }

  bool maintain(Nanos /*now*/) override {
    // Drops the packets that were already waiting for a neighbour at the last call.
    counters.tx_unresolved += overdue_;
    release(std::span(unresolved_).first(overdue_));
    unresolved_.erase(unresolved_.begin(), unresolved_.begin() + static_cast<ptrdiff_t>(overdue_));
    overdue_ = unresolved_.size();

    counters.rx_socket_drops += ethdev_->take_drops(queue_);
    const bool sent = std::exchange(frames_sent_, counters.tx_frames) != counters.tx_frames;
    const bool heard = std::exchange(frames_heard_, useful_frames()) != useful_frames();
    interface_.neighbours().set_fast_confirm(sent && !heard);

    const bool up = ethdev_->link_up(queue_);
    id_ = ethdev_->id(queue_);
    if (!std::exchange(was_up_, up) && up && queue_ == 0) interface_.neighbours().announce();
    return up;
  }

  int wake_fd() const override { return ethdev_->wake_fd(queue_); }

  void set_wakeups(bool on) override { ethdev_->set_wakeups(queue_, on); }

  size_t buffers_in_use() const override {
    return queue_ == 0 ? rte_mempool_in_use_count(pool_) : 0;
  }

 private:
  bool is_backed_up(Nanos now) { return send_backlog(now) || looped_.size() >= kMaxLooped; }

  bool send_backlog(Nanos now) {
    if (backlog_.empty()) return false;
    const size_t sent = id_ ? rte_eth_tx_burst(*id_, queue_, backlog_.data(), backlog_.size()) : 0;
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

  uint64_t useful_frames() const { return counters.rx_frames - counters.rx_foreign_frames; }

  bool refill() {
    std::array<rte_mbuf*, kBurst> mbufs;
    if (spent_ > 0 && rte_pktmbuf_alloc_bulk(pool_, mbufs.data(), spent_) != 0) {
      ++counters.tx_no_buffers;
      return false;
    }
    for (; spent_ > 0; --spent_) {
      rte_mbuf* mbuf = mbufs[spent_ - 1];
      buffers_[spent_ - 1] = {.data = rte_pktmbuf_mtod(mbuf, uint8_t*) + kDatagramOffset,
                              .buffer = mbuf};
      prefetch_for_headers(mbuf);
    }
    return true;
  }

  void route(const Datagram& datagram, Nanos now) {
    rte_mbuf* mbuf = mbuf_of(datagram);
    const MutableBytes frame = interface_.wrap(datagram, now);
    if (frame.empty()) {
      postpone(datagram, now);
      return;
    }
    mbuf->data_off = frame.data() - static_cast<uint8_t*>(mbuf->buf_addr);
    mbuf->pkt_len = mbuf->data_len = frame.size();
    if (interface_.is_local(datagram.envelope.peer)) {
      if (capture != nullptr) capture->write(frame);
      mbuf->ol_flags = RTE_MBUF_F_RX_IP_CKSUM_GOOD;
      looped_.push_back(mbuf);
      return;
    }
    if (checksum_request_ != 0 && !interface_.goes_direct(datagram.envelope)) {
      mbuf->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM;
      mbuf->tx_offload = checksum_request_;
    }
    enqueue(mbuf);
  }

  void postpone(const Datagram& datagram, Nanos now) {
    const bool routable = interface_.next_hop(datagram.envelope.peer) != nullptr;
    if (routable && unresolved_.size() < kMaxUnresolved) {
      unresolved_.push_back(datagram);
      answer_due_at_ = now + kAnswerTime;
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
    rte_mbuf* mbuf = rte_pktmbuf_alloc(pool_);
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

  const std::shared_ptr<Ethdev> ethdev_;  // Frees all buffers with its pool.
  std::optional<uint16_t> id_;
  const uint16_t queue_;
  rte_mempool* const pool_;
  const uint64_t checksum_request_;  // Zero when software writes the checksum.
  net::Interface interface_;
  std::array<Datagram, kBurst> buffers_;
  size_t spent_ = kBurst;           // This many at the front of `buffers_` have no mbuf.
  std::vector<rte_mbuf*> backlog_;  // Frames that the device has not taken yet.
  Nanos stalled_since_ = kNever;
  Ring<rte_mbuf*> looped_;
  std::vector<Datagram> unresolved_;
  size_t overdue_ = 0;  // This many at the front of `unresolved_` predate the last `maintain`.
  Nanos answer_due_at_{};
  uint64_t frames_sent_ = 0;  // These two as of the last `maintain`.
  uint64_t frames_heard_ = 0;
  bool was_up_ = false;
};

}  // namespace

std::vector<std::unique_ptr<Port>> open_port(const PortSettings& settings) {
  const auto ethdev = std::make_shared<Ethdev>(settings, binding_of(settings));
  std::vector<std::unique_ptr<Port>> queues;
  while (queues.size() < settings.queues) {
    queues.push_back(std::make_unique<DpdkPort>(settings, ethdev, queues.size()));
  }
  return queues;
}

}  // namespace braid::dpdk
