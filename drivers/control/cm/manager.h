#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "drivers/common/account.h"
#include "drivers/common/device_set.h"
#include "drivers/common/settings.h"
#include "drivers/control/cm/backlog.h"
#include "drivers/control/cm/event_channel.h"
#include "drivers/control/cm/handshake.h"
#include "transport/base/rate_limit.h"

namespace braid::cm {

/// A daemon's rdma_cm ids, their ports and their event channels. It reads no clock. An id outlives
/// its program for as long as its peer may need answers.
class Manager {
 public:
  static constexpr size_t kMaxIds = 1 << 17;

  /// For messages that neither a call nor another message calls for: repeats, and the last messages
  /// of a program's ids when it ends. UD has no congestion control, and thousands of them at once
  /// would overflow the peer's queues.
  static constexpr uint32_t kUnpromptedPerSecond = 32'000;
  static constexpr uint32_t kUnpromptedBurst = 256;

  /// For messages that belong to no id and start none. Their senders repeat them.
  static constexpr uint32_t kStrangerAnswersPerSecond = 1000;
  static constexpr uint32_t kStrangerBurst = 256;

  using Owner = const void*;  // A connection to the daemon.
  using Send = std::function<void(size_t device, const IpAddress& peer, Bytes message)>;

  Manager(const std::vector<device::DeviceSettings>& devices, Send send);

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

  /// The ports on which a request to this device would be heard.
  std::vector<uint16_t> listening_ports(size_t device) const;

 private:
  enum class Stage : uint8_t { kNew, kBound, kListening, kAddressResolved, kRouteResolved };

  static constexpr device::Amounts kCostOfId{.memory_bytes = 2048, .cm_ids = 1};

  struct Channel {
    Owner owner;
    device::Charge charge;
    EventChannel events;
    std::set<uint32_t> ids;
  };

  struct Id final : Handshake::Host {
    Id(Manager& home, uint32_t own_handle) : manager(home), handle(own_handle) {}

    void send(const Message& message) override;
    void raise(rdma_cm_event_type event, int status, const channel::CmOffer& offer) override;

    Manager& manager;
    const uint32_t handle;  // Random, and also its number on the wire.
    device::Charge charge;
    Owner owner = nullptr;  // Null once the program is done with it.
    uint32_t channel = 0;
    uint16_t port_space = 0;
    Stage stage = Stage::kNew;
    bool holds_port = false;
    DeviceSet usable = kAllDevices;
    size_t device = 0;
    channel::CmEndpoint local;
    channel::CmEndpoint remote;
    std::unique_ptr<Backlog> backlog;  // Of a listener.
    uint32_t listener = 0;             // That this id's request came to, if one began it.
    uint32_t requester = 0;            // The number of the peer that began it, if one did.
    Nanos timer = kNever;
    Nanos abandon_at = kNever;  // Set while the peer has yet to be told that the program has left.
    Nanos forget_at = kNever;
    Handshake handshake{*this};
  };

  Channel& channel_of(Owner owner, uint32_t handle);
  uint32_t create_channel(Owner owner, Fd& pipe, const std::shared_ptr<device::Account>& account);
  void destroy_channel(uint32_t handle, Nanos now);
  channel::CmReport take_event(Channel& channel, Nanos now);
  Id& create_id(Owner owner, uint32_t channel, uint16_t port_space, device::Charge charge);
  void apply(Id& id, const channel::CmCall& call, Nanos now);
  void migrate(Id& id, uint32_t channel);
  void destroy(Id& id, Nanos now);
  void settle(Id& id);

  const IpAddress& first_address(const Id& id) const;
  void bind(Id& id, channel::CmEndpoint endpoint);
  uint16_t free_port(const Id& id, const IpAddress& address) const;
  bool is_free(const Id& id, const channel::CmEndpoint& endpoint) const;
  void resolve_address(Id& id, channel::CmEndpoint remote);
  std::optional<size_t> route(const Id& id, const IpAddress& peer) const;
  bool listens_on(const Id& id, size_t device) const;
  Id* find_listener(size_t device, const Message& request);
  Id* find_addressee(const IpAddress& source, const Message& message);
  void on_stranger(size_t device, const IpAddress& source, const Message& message, Nanos now);
  void admit_requests(Id& listener, Nanos now);

  std::vector<PortSettings> devices_;  // The first port of each, whose address is its GID.
  const Send send_;
  std::map<uint32_t, Channel> channels_;
  uint32_t last_channel_ = 0;
  std::unordered_map<uint32_t, Id> ids_;
  std::set<std::tuple<uint16_t, uint16_t, uint32_t>> ports_;  // Port space, port and id.
  std::map<Requester, uint32_t> requests_;
  std::set<std::pair<Nanos, uint32_t>> timers_;
  RateLimit unprompted_{kUnpromptedPerSecond, kUnpromptedBurst};
  Nanos timers_resume_at_{};  // After `unprompted_` has stopped them.
  RateLimit strangers_{kStrangerAnswersPerSecond, kStrangerBurst};
};

}  // namespace braid::cm
