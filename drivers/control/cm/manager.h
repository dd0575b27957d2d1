#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "drivers/common/owner_thread.h"
#include "drivers/control/cm/address_table.h"
#include "drivers/control/cm/backlog.h"
#include "drivers/control/cm/event_channel.h"
#include "drivers/control/cm/handshake.h"
#include "transport/base/rate_limit.h"

namespace braid::cm {

/// A daemon's rdma_cm ids, their timers and their event channels. It reads no clock. An id outlives
/// its program for as long as the id's peer may need answers.
class Manager {
 public:
  static constexpr size_t kMaxIds = 1 << 17;

  /// Limits the messages that answer no call and no message: repeats, and the last messages of a
  /// program that ends. UD has no congestion control, and thousands would overflow a peer's queues.
  static constexpr uint32_t kUnpromptedPerSecond = 32'000;
  static constexpr uint32_t kUnpromptedBurst = 256;

  /// Limits the answers to messages that match no id and start none. Their senders repeat them.
  static constexpr uint32_t kUnmatchedAnswersPerSecond = 1000;
  static constexpr uint32_t kUnmatchedBurst = 256;

  using Send = std::function<void(size_t device, const IpAddress& peer, Bytes message)>;

  Manager(const std::vector<device::DeviceSettings>& devices, Send send)
      : addresses_(devices), send_(std::move(send)) {}

  /// Throws a Refusal. `pipe` is set for a new channel. A new id uses no device but `devices`.
  /// `account` pays for a new channel and for every id that begins on it.
  channel::CmReport serve(
      Owner owner, const channel::CmCall& call, Nanos now, Fd& pipe,
      DeviceSet devices = kAllDevices,
      const std::shared_ptr<device::Account>& account = device::Account::unlimited());
  void release(Owner owner, Nanos now);

  void on_message(size_t device, const IpAddress& source, Bytes bytes, Nanos now);
  void run_timers(Nanos now);
  Nanos next_deadline() const;
  size_t id_count() const { return ids_.size(); }
  const AddressTable& addresses() const { return addresses_; }

 private:
  static constexpr device::Amounts kCostOfId{.memory_bytes = 2048, .cm_ids = 1};

  struct Id final : Binding, Handshake::Host {
    Id(const Binding& binding, EventChannel& own_events, device::Charge cost, const Send& sender)
        : Binding(binding), events(&own_events), charge(std::move(cost)), transmit(sender) {}

    void send(Message message) override { transmit(device, remote.address, bytes_of(message)); }
    void raise(rdma_cm_event_type event, int status = 0,
               const channel::CmOffer& offer = {}) override;
    bool is_of(Owner owner) const { return events != nullptr && events->owner == owner; }

    EventChannel* events;  // Null once the program has destroyed the id.
    const device::Charge charge;
    const Send& transmit;
    std::unique_ptr<Backlog> backlog;  // Only a listener has one.
    uint32_t listener = 0;             // If a request began the id: the listener that got it,
    uint32_t requester = 0;            // and the number of the peer's id.
    Nanos timer = kNever;              // The id's entry in `timers_`.
    Nanos abandon_at = kNever;  // Set while the peer has yet to be told that the program has left.
    Nanos forget_at = kNever;
    Handshake handshake{*this};
  };

  EventChannel& channel_of(Owner owner, uint32_t handle);
  uint32_t create_channel(Owner owner, Fd& pipe, const std::shared_ptr<device::Account>& account);
  void destroy_ids(EventChannel& events, Nanos now);
  channel::CmReport take_event(EventChannel& events, Nanos now);
  Id& create_id(EventChannel& events, uint16_t port_space, device::Charge charge);
  void apply(Id& id, const channel::CmCall& call, Nanos now);
  void migrate(Id& id, EventChannel& to);
  void destroy(Id& id, Nanos now);
  void update_timer(Id& id);
  Id* find_addressee(const IpAddress& source, const Message& message);
  void on_unmatched(size_t device, const IpAddress& source, const Message& message, Nanos now);
  void admit_requests(Id& listener, Nanos now);

  const OwnerThread thread_;
  AddressTable addresses_;
  const Send send_;
  std::map<uint32_t, EventChannel> channels_;
  uint32_t last_channel_ = 0;
  std::unordered_map<uint32_t, Id> ids_;
  std::map<Requester, uint32_t> requests_;  // The id that each request began.
  std::set<std::pair<Nanos, uint32_t>> timers_;
  RateLimit unprompted_{kUnpromptedPerSecond, kUnpromptedBurst};
  Nanos timers_resume_at_{};  // Set when `unprompted_` pauses the timers.
  RateLimit unmatched_{kUnmatchedAnswersPerSecond, kUnmatchedBurst};
};

}  // namespace braid::cm
