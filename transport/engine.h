#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "transport/qp/context.h"
#include "transport/qp/queue_pair.h"
#include "transport/ud/ud_service.h"

namespace braid {

/// MetaRoCE for one device, with no I/O, clock, thread or lock of its own. Its driver repeats:
///
///  1. `set_time`, never going back;
///  2. post work to Tags, and `receive` each burst that has arrived;
///  3. `run_timers`;
///  4. `transmit` on each plane for as long as the port has room;
///  5. wait for a packet, new work, room in a port, or `next_deadline`.
///
/// Completions and copies happen inside the last three calls and `settle`, through TagListener and
/// MemorySpace. None is left pending between calls.
class Engine {
 public:
  static constexpr size_t kMaxBurst = 64;
  static_assert(kMaxBurst <= UdService::kMaxBurst);

  explicit Engine(EngineSettings settings);

  void set_time(Nanos now) { context_.now = now; }

  /// Takes up to kMaxBurst packets. Their buffers are free again when it returns.
  void receive(uint8_t plane, std::span<const Datagram> burst);

  void run_timers();

  /// Fills up to kMaxBurst buffers, each with room for EngineSettings::max_mtu plus
  /// wire::kMaxOverheadBytes. Returns how many, having moved those to the front.
  size_t transmit(uint8_t plane, std::span<Datagram> burst);

  /// False means that `transmit` would return nothing; true, that it may not.
  bool has_output(uint8_t plane) const {
    return context_.planes[plane].has_output() || ud_.has_output(plane);
  }

  Nanos next_deadline() { return context_.timers.next_deadline(); }

  /// Whether some QP wants a driver that spends CPU time to keep its delays short.
  bool has_prompt_qps() const { return context_.prompt_qps > 0; }

  /// Reports the completions that posting or `fail_soon` has made due.
  void settle();
  bool is_unsettled() const { return !context_.unsettled.empty() || ud_.is_unsettled(); }

  /// The QP has no tag yet. Null when the number is taken.
  QueuePair* create_qp(uint32_t number, uint64_t pd_id);

  /// Its tags go at once. Its number may stay taken for EngineSettings::linger.
  void destroy_qp(QueuePair& qp);

  /// The QP's program has died. It answers nothing more, and takes back the NAKs that are queued
  /// for the copies that failed, so that its peer sees a dead peer and not a wrong key.
  void silence(QueuePair& qp);

  /// Whether a QP of either kind has that number.
  bool has_qp(uint32_t number) const { return qps_.contains(number) || ud_.has_qp(number); }

  UdService& ud() { return ud_; }
  Pool<Receive>& receive_pool() { return context_.receives; }
  MrTable& mrs() { return context_.mrs; }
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

  /// Called for each echo response that is not for a QP.
  std::function<void(const wire::Echo&, const Origin&)> on_echo_response;

 private:
  struct Lingering {
    Nanos until;
    uint32_t number;
  };

  void dispatch(Bytes packet, const Origin& origin, const uint8_t* upcoming);
  void erase_qp(uint32_t number);
  QueuePair* find_qp(uint32_t number) const;
  QueuePair* find_connected(const wire::Connection& connection);
  void on_data(Bytes body, const Origin& origin);
  void on_echo(const wire::Echo& echo, const Origin& origin);
  void on_unknown_opcode(const wire::Connection& connection, const Origin& origin);
  void make_copies();
  size_t write_replies(uint8_t plane, std::span<Datagram> burst);
  size_t write_data(uint8_t plane, std::span<Datagram> burst);
  void on_planes_changed();
  void end_lingering();

  EngineContext context_;
  UdService ud_{context_};
  absl::flat_hash_map<uint32_t, std::unique_ptr<QueuePair>> qps_;
  mutable QueuePair* recent_qp_ = nullptr;  // A burst mostly has runs for one QP.
  std::array<StagedPacket, kMaxBurst> staged_;
  size_t staged_count_ = 0;
  Ring<Lingering> lingering_;
  Timer linger_timer_ = Timer::calling<&Engine::end_lingering>(this);
};

}  // namespace braid
