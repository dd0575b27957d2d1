// Homa: a message's first bytes go unasked and the rest as its receiver grants them. Both ends
// serve the message with the least left, and the switches' priorities do the same between them.

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "perf/sim/rivals/model.h"
#include "perf/sim/sizes.h"

namespace braid::sim {
namespace {

// Homa's headers in place of UDP's. Every control packet is charged as a grant.
constexpr uint32_t kOverheadBytes = kFramingBytes - 8 + 56;
constexpr uint32_t kControlBytes = kFramingBytes - 8 + 34;

constexpr uint8_t kTopPriority = kPriorities - 1;
constexpr uint64_t kOldestGrantBytes = 50'000;
constexpr int kTicksPerTimeout = 4;

// Each names its `message`, and offsets count packets.
enum Kind : uint8_t {
  kData,     // Packet `sequence`.
  kGrant,    // Up to `limit`, at the priority in `flags`.
  kResend,   // From `sequence` to `limit`, which it also grants.
  kDone,     // Stands for the response of an RPC.
  kQuery,    // The sender's request for that response.
  kUnknown,  // Nothing of the message has come.
};

/// The priorities that are not a cutoff's or the one below those are for granted packets.
std::vector<uint64_t> cutoffs_for(const Scenario& scenario) {
  const HomaParameters& parameters = scenario.transport.homa;
  if (!parameters.cutoffs.empty()) return parameters.cutoffs;
  const std::vector<uint32_t> sizes = typical_sizes(scenario.workload);
  const auto unscheduled_of = [&](uint64_t size) {
    return static_cast<double>(std::min(size, parameters.unscheduled_bytes));
  };
  double unscheduled = 0;
  for (const uint32_t size : sizes) unscheduled += unscheduled_of(size);
  const double share = unscheduled / std::accumulate(sizes.begin(), sizes.end(), 0.0);
  const double levels = std::clamp<double>(std::round(kPriorities * share), 1, kPriorities - 1);
  std::vector<uint64_t> cutoffs;
  double sum = 0;
  for (const uint32_t size : sizes) {
    sum += unscheduled_of(size);
    const auto next = static_cast<double>(cutoffs.size() + 1);
    if (next < levels && sum >= unscheduled * next / levels) cutoffs.push_back(size);
  }
  return cutoffs;
}

class Host;

/// Both ends' state. It is dropped when the sender hears that the message arrived.
struct Message {
  uint64_t id;  // Rises with the time of sending.
  ConnectionId connection;
  uint64_t number;
  Route route;
  Host* sender;
  Host* receiver;
  uint32_t bytes;
  uint32_t packets;
  uint32_t unscheduled;

  // At the sender.
  uint32_t next = 0;
  uint32_t allowed = unscheduled;
  uint8_t granted_priority = 0;
  Nanos sender_active_at{};

  // At the receiver.
  std::vector<bool> has;
  uint32_t received = 0;
  uint32_t granted = unscheduled;
  Nanos receiver_active_at{};
};

/// What all hosts share.
struct World {
  Model& model;
  const HomaParameters& parameters;
  const std::vector<uint64_t> cutoffs;
  std::unordered_map<uint64_t, Message> messages;
};

/// Messages by the bytes that they have left, and then by age.
using Ranking = std::map<std::pair<uint64_t, uint64_t>, Message*>;

class Host final : public Flow {
 public:
  Host(World& world, uint32_t index)
      : world_(world),
        model_(world.model),
        parameters_(world.parameters),
        index_(index),
        ticker_(model_.events, [this] { tick(); }) {}

  void send(Message& message) {
    outgoing_[message.id] = &message;
    sendable_[key(message, 0)] = &message;
    model_.wake(index_, *this);
    keep_ticking();
  }

 private:
  Ranking::key_type key(const Message& message, uint64_t done_packets) const {
    return {message.bytes - done_packets * model_.mtu, message.id};
  }

  static Message& oldest_of(const Ranking& ranking) {
    return *std::ranges::min_element(ranking, {}, [](const auto& each) {
              return each.first.second;
            })->second;
  }

  void tell_sender(const Message& message, Header header) {
    header.message = message.id;
    model_.emit(message.route.reversed(), kTopPriority, *message.sender, header);
  }

  bool transmit() override {
    while (!resends_.empty()) {
      const auto [id, packet] = resends_.extract(resends_.begin()).value();
      const auto found = outgoing_.find(id);
      if (found == outgoing_.end()) continue;
      ++model_.counted.retransmits;
      ++model_.counted.timeout_retransmits;
      send_packet(*found->second, packet, unscheduled_priority(*found->second));
      return true;
    }
    if (sendable_.empty()) return false;
    const bool oldest_turn = (oldest_packets_ += parameters_.oldest_share) >= 1;
    if (oldest_turn) oldest_packets_ -= 1;
    Message& message = oldest_turn ? oldest_of(sendable_) : *sendable_.begin()->second;
    auto place = sendable_.extract(key(message, message.next));
    const bool granted = message.next >= message.unscheduled;
    send_packet(message, message.next++,
                granted ? message.granted_priority : unscheduled_priority(message));
    if (message.next < message.allowed) {
      place.key() = key(message, message.next);
      sendable_.insert(std::move(place));
    }
    return true;
  }

  uint8_t unscheduled_priority(const Message& message) const {
    return kTopPriority -
           (std::ranges::lower_bound(world_.cutoffs, message.bytes) - world_.cutoffs.begin());
  }

  void send_packet(Message& message, uint32_t packet, uint8_t priority) {
    message.sender_active_at = model_.now();
    model_.emit(message.route, priority, *message.receiver,
                {.kind = kData,
                 .payload_bytes = std::min(model_.mtu, message.bytes - packet * model_.mtu),
                 .message = message.id,
                 .sequence = packet});
  }

  void receive(const Header& header, bool /*marked*/) override {
    const auto found = world_.messages.find(header.message);
    if (found == world_.messages.end()) {
      if (header.kind == kData) ++model_.counted.spurious_retransmits;
      return;
    }
    Message& message = found->second;
    switch (header.kind) {
      case kData:
        return on_data(message, header);
      case kGrant:
        message.granted_priority = header.flags;
        return allow(message, header.limit);
      case kResend:
        return resend(message, header.sequence, header.limit);
      case kUnknown:
        return resend(message, 0, message.next);
      case kQuery:
        if (message.received == 0) tell_sender(message, {.kind = kUnknown});
        if (message.received == message.packets) tell_sender(message, {.kind = kDone});
        return;
      default:
        outgoing_.erase(message.id);
        model_.part_completed(message.connection, message.number);
        world_.messages.erase(found);
    }
  }

  void allow(Message& message, uint32_t limit) {
    if (limit <= message.allowed) return;
    message.allowed = limit;
    sendable_.emplace(key(message, message.next), &message);
    model_.wake(index_, *this);
  }

  // What has not been sent yet keeps its place, which is all that a BUSY would say.
  void resend(Message& message, uint32_t first, uint32_t limit) {
    for (uint32_t i = first; i < std::min(limit, message.next); ++i)
      resends_.emplace(message.id, i);
    allow(message, limit);
    model_.wake(index_, *this);
  }

  void on_data(Message& message, const Header& header) {
    if (message.received == 0) {
      message.has.resize(message.packets);
      incoming_[message.id] = &message;
      incoming_packets_ += message.granted;
      if (message.granted < message.packets) grantable_[key(message, message.granted)] = &message;
      keep_ticking();
    }
    message.receiver_active_at = model_.now();
    if (message.has[header.sequence]) {
      ++model_.counted.spurious_retransmits;
      return;
    }
    message.has[header.sequence] = true;
    --incoming_packets_;
    model_.count_delivered(message.connection, header.payload_bytes);
    if (++message.received == message.packets) {
      incoming_.erase(message.id);
      tell_sender(message, {.kind = kDone});
      model_.part_arrived(message.connection, message.number);
    }
    grant_to_best();
  }

  // One message for each sender, since a sender would serve only its shortest anyway.
  void grant_to_best() {
    active_.clear();
    for (const auto& [rank, message] : grantable_) {
      if (std::ranges::find(active_, message->sender, &Message::sender) != active_.end()) continue;
      active_.push_back(message);
      if (active_.size() == parameters_.overcommitment) break;
    }
    const auto packets = [&](uint64_t bytes) {
      return static_cast<int64_t>(model_.packets_of(bytes));
    };
    const int64_t most = packets(parameters_.max_incoming_bytes);
    const int64_t count = std::ssize(active_);
    const int64_t window = parameters_.window_bytes > 0 ? packets(parameters_.window_bytes)
                                                        : std::max<int64_t>(1, most / (count + 1));
    // The lowest levels fill first, so that a shorter newcomer can go above them.
    const int64_t levels = std::min(count, kTopPriority - std::ssize(world_.cutoffs));
    for (int64_t rank = 0; rank < count; ++rank) {
      Message& message = *active_[rank];
      const int64_t more =
          std::min(window - (message.granted - message.received), most - incoming_packets_);
      if (more <= 0) continue;
      grant(message, more, std::max<int64_t>(0, levels - 1 - rank));
      oldest_bytes_ += parameters_.oldest_share * static_cast<double>(more * model_.mtu);
    }
    if (oldest_bytes_ < kOldestGrantBytes || grantable_.empty()) return;
    oldest_bytes_ = 0;
    Message& oldest = oldest_of(grantable_);
    if (oldest.granted == oldest.received) grant(oldest, packets(kOldestGrantBytes), levels - 1);
  }

  void grant(Message& message, uint32_t packets, uint8_t priority) {
    auto place = grantable_.extract(key(message, message.granted));
    packets = std::min(packets, message.packets - message.granted);
    message.granted += packets;
    message.receiver_active_at = model_.now();
    incoming_packets_ += packets;
    tell_sender(message, {.kind = kGrant, .flags = priority, .limit = message.granted});
    if (message.granted == message.packets) return;
    place.key() = key(message, message.granted);
    grantable_.insert(std::move(place));
  }

  void keep_ticking() {
    if (!ticker_.is_set()) ticker_.set_after(parameters_.timeout / kTicksPerTimeout);
  }

  // Only silence shows a loss, since packets come in any order.
  void tick() {
    const Nanos stale = model_.now() - parameters_.timeout;
    for (const auto& [id, message] : incoming_) {
      if (message->receiver_active_at <= stale && message->received < message->granted)
        ask_again(*message);
    }
    for (const auto& [id, message] : outgoing_) {
      if (message->next < message->allowed || message->sender_active_at > stale) continue;
      message->sender_active_at = model_.now();
      model_.emit(message->route, kTopPriority, *message->receiver,
                  {.kind = kQuery, .message = id});
    }
    if (!incoming_.empty() || !outgoing_.empty()) keep_ticking();
  }

  void ask_again(Message& message) {
    message.receiver_active_at = model_.now();
    const auto begin = message.has.begin();
    const auto end = begin + message.granted;
    for (auto gap = std::find(begin, end, false); gap != end;) {
      const auto after = std::find(gap, end, true);
      tell_sender(message, {.kind = kResend,
                            .sequence = static_cast<uint64_t>(gap - begin),
                            .limit = static_cast<uint64_t>(after - begin)});
      gap = std::find(after, end, false);
    }
  }

  World& world_;
  Model& model_;
  const HomaParameters& parameters_;
  const uint32_t index_;
  Timer ticker_;

  // As a sender.
  std::map<uint64_t, Message*> outgoing_;
  Ranking sendable_;
  std::set<std::pair<uint64_t, uint32_t>> resends_;  // Message and packet.
  double oldest_packets_ = 0;                        // What the oldest message is owed.

  // As a receiver.
  std::map<uint64_t, Message*> incoming_;
  Ranking grantable_;
  std::vector<Message*> active_;
  int64_t incoming_packets_ = 0;  // Granted or unscheduled, and not here yet.
  double oldest_bytes_ = 0;
};

class Homa final : public Model {
 public:
  Homa(const Scenario& scenario, Fabric& fabric, Application& application)
      : Model(scenario, fabric, application, kOverheadBytes, kControlBytes),
        world_{*this, scenario.transport.homa, cutoffs_for(scenario), {}} {
    for (uint32_t i = 0; i < scenario.fabric.hosts(); ++i) hosts_.emplace_back(world_, i);
  }

  void connect(Pair hosts) override {
    add_connection();
    pairs_.push_back(hosts);
  }

  // Each message has a path of its own where the switches do not spray.
  void send(ConnectionId connection, uint32_t bytes) override {
    const Pair pair = pairs_[connection];
    const uint32_t packets = packets_of(bytes);
    const Message message{.id = next_id_++,
                          .connection = connection,
                          .number = add_message(connection, 1),
                          .route = new_route(pair),
                          .sender = &hosts_[pair.from],
                          .receiver = &hosts_[pair.to],
                          .bytes = bytes,
                          .packets = packets,
                          .unscheduled = std::min(packets, window(connection))};
    message.sender->send(world_.messages.emplace(message.id, message).first->second);
  }

  uint32_t window(ConnectionId /*connection*/) const override {
    return packets_of(world_.parameters.unscheduled_bytes);
  }

 private:
  World world_;
  std::deque<Host> hosts_;
  std::vector<Pair> pairs_;
  uint64_t next_id_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_homa(const Scenario& scenario, Fabric& fabric,
                                     Application& application) {
  return std::make_unique<Homa>(scenario, fabric, application);
}

}  // namespace braid::sim
