#pragma once

#include <cstdint>
#include <span>

#include "transport/dispatcher.h"
#include "transport/ud/ud.h"

namespace braid {

/// MetaRoCE for one worker, with no I/O, clock, thread or lock. The engine handles headers, and
/// plans a Batch for each client of a burst. It calls no mover and no framing; Datapath does, and
/// says in which order a driver makes its calls.
///
/// Completions are reported to TagListeners inside `retire`, `settle` and the calls that settle.
class Engine {
 public:
  static constexpr size_t kMaxBurst = Batch::kMaxPackets;

  explicit Engine(EngineSettings settings) : context_(std::move(settings)) {}

  void set_time(Nanos now) { context_.now = now; }
  Nanos now() const { return context_.now; }
  void run_timers();

  /// Plans a burst of up to kMaxBurst received packets, whose framing has been opened. `accept`
  /// returns whether a batch has taken the packet's buffer, and `end_burst` submits the batches.
  void begin_burst(uint8_t plane);
  bool accept(const Datagram& packet);
  void end_burst();

  /// Writes headers into up to kMaxBurst of the first buffers, plans the loads of their payloads,
  /// and submits the batches. Returns how many buffers the batches have taken.
  size_t plan(uint8_t plane, std::span<Datagram> buffers);

  /// The batch that was just submitted cannot retire yet, so none of its packets has left.
  static void on_late(const Batch& batch);

  /// Has `plan` give buffers to a spilled batch, whose loads have finished.
  void await_buffers(Batch& batch) { context_.planes[batch.plane].spilled.enlist(batch.late_link); }

  /// Acts on the results of a client's oldest batch. A packet to transmit whose payload could not
  /// be loaded is left with null `data`.
  void retire(Batch& batch);

  /// False means that `plan` would take no buffer; true, that it may take some.
  bool has_output(uint8_t plane) const {
    return context_.planes[plane].has_output() || ud_.has_output(plane);
  }

  Nanos next_deadline() { return context_.timers.next_deadline(); }

  /// Whether some QP wants a driver that spends CPU time to keep its delays short.
  bool has_prompt_qps() const { return context_.prompt_qps > 0; }

  /// Reports the completions that are due.
  void settle();
  bool is_unsettled() const { return !context_.unsettled.empty() || ud_.is_unsettled(); }

  /// Each client makes a BatchQueue from this.
  BatchPool& batch_pool() { return context_.batch_pool; }

  /// The queue of the engine's replies. QPs may share it if their movers are all immediate.
  BatchQueue& own_batches() { return context_.own_batches; }

  /// The QP has no tag yet. Null when the number is taken.
  QueuePair* create_qp(uint32_t number, uint64_t pd, BatchQueue& batches) {
    return qps_.create(number, pd, batches);
  }
  void destroy_qp(QueuePair& qp) { qps_.destroy(qp); }

  /// The QP's program has died. The QP answers nothing more, not even the packets that its batches
  /// in flight hold, and takes back the NAKs that are queued for the copies that failed. Its peer
  /// thus sees a dead peer and not a wrong key.
  void silence(QueuePair& qp);

  /// Whether a QP of either kind has that number.
  bool has_qp(uint32_t number) const { return qps_.find(number) != nullptr || ud_.has_qp(number); }

  UdService& ud() { return ud_; }
  Pool<Receive>& receive_pool() { return context_.receives; }
  MrTable& mrs() { return context_.mrs; }
  Counters& counters() { return context_.counters; }
  const Counters& counters() const { return context_.counters; }

  /// Messages and packets that are being tracked: zero once all work has ended.
  size_t messages_in_use() const {
    return context_.outbound.in_use() + context_.inbound.in_use() + context_.sent_packets.in_use() +
           context_.posn_blocks.in_use();
  }

  void set_link(uint8_t plane, bool up);

  /// A drained plane carries no new data from here, and peers are told to avoid it.
  void set_drained(uint8_t plane, bool drained);
  std::span<const Plane> planes() const { return context_.planes; }

  // For engines that share their links: each offers its senders only its own part. A change of the
  // planes' states takes back the limit.
  uint32_t link_gbps() const { return context_.link_gbps; }
  uint32_t active_senders() { return context_.fair_share.active_senders(context_.now); }
  void limit_hints(uint32_t gbps) { context_.capacity_gbps = gbps; }

  /// Asks any MetaRoCE host for an echo (8.7.1). Its source QP should be one that no QP has.
  /// False when there is no such plane, or the payload is longer than EngineSettings::max_mtu.
  bool send_echo(const Path& path, const wire::Echo& echo);

  Dispatcher& dispatcher() { return dispatcher_; }

 private:
  void submit_batches();
  size_t write_replies(uint8_t plane, std::span<Datagram> burst);
  size_t write_spilled(uint8_t plane, std::span<Datagram> burst);
  size_t write_data(uint8_t plane, std::span<Datagram> burst);
  void on_planes_changed();

  EngineContext context_;
  UdService ud_{context_};
  QpTable qps_{context_};
  Dispatcher dispatcher_{qps_, context_};
};

}  // namespace braid
