#include "perf/sim/hosts/engine_host.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "perf/sim/fabric/unchecked_mcrc.h"
#include "transport/framing/ethernet.h"

namespace braid::sim {
namespace {

// An engine reads a time of zero as never.
constexpr Nanos kEpoch = 1s;

constexpr uint32_t kKey = 1;
constexpr uint64_t kPd = 1;

// The id of a write is its message and then its tag.
constexpr uint64_t kTags = 256;

constexpr size_t kHeaderBytes = sizeof(Packet::headers);

// The engine reads and writes only headers, so the packets of a burst can overlap.
struct Scratch {
  std::array<uint8_t, Engine::kMaxBurst * kHeaderBytes + wire::kMaxPacketBytes> bytes;
  std::array<Datagram, Engine::kMaxBurst> burst;
};
thread_local Scratch scratch;

IpAddress address_of(uint32_t host, uint8_t plane) {
  return IpAddress::from_v4(
      {10, plane, static_cast<uint8_t>(host >> 8), static_cast<uint8_t>(host)});
}

std::unique_ptr<Framing> framing_for(const Scenario& scenario) {
  if (scenario.fabric.direct_ethernet) return std::make_unique<EthernetFraming>();
  return std::make_unique<UncheckedMcrc>();
}

uint32_t host_at(const IpAddress& address) { return address.v4()[2] << 8 | address.v4()[3]; }

}  // namespace

EngineHost::End::End(EngineHost& host, ConnectionId connection)
    : host_(host), qp_(*host.engine_->create_qp(connection, kPd, host.engine_->own_batches())) {
  qp_.set_access(kRemoteWrite);
  tag_at(0);
}

Tag& EngineHost::End::tag_at(uint8_t number) {
  if (number < outstanding_.size()) return *qp_.tags().find(number);
  outstanding_.push_back(0);
  Tag& tag = *qp_.add_tag(number, *this);
  tag.start_sending_at(0);
  tag.start_receiving_at(0);
  return tag;
}

uint8_t EngineHost::End::least_busy_tag() const {
  const auto least = std::ranges::min_element(outstanding_);
  return *least > 0 && outstanding_.size() < kTags ? outstanding_.size()
                                                   : least - outstanding_.begin();
}

void EngineHost::End::connect(const EngineHost& peer) {
  const Scenario& scenario = host_.scenario_;
  Peer far{qp_.number(), scenario.fabric.mtu, {}, &scenario.profile};
  far.verified = true;
  for (const Nic& nic : peer.nics_)
    far.paths.push_back({nic.plane, address_of(peer.index_, nic.plane)});
  qp_.connect(far);
  qp_.set_retry_limits({.timeout = scenario.qp_timeout, .retry_count = 7});
}

void EngineHost::End::post_receive(uint8_t tag, uint64_t message) {
  tag_at(tag).post(ReceiveRequest{.id = message});
}

void EngineHost::End::post_write(uint8_t tag, uint64_t message, uint32_t bytes) {
  const Sge source{0, bytes, kKey};
  host_.set_time();
  Tag& chosen = tag_at(tag);
  ++outstanding_[tag];
  chosen.post(SendRequest{.id = message * kTags + tag,
                          .operation = Operation::kWriteImmediate,
                          .rkey = kKey,
                          .sges = {&source, 1}});
  host_.wake_at(host_.medium_.events.now());
}

void EngineHost::End::on_send_completion(const Completion& completion) {
  --outstanding_[completion.id % kTags];
  host_.news_.push_back(
      {qp_.number(), completion.id / kTags, false, completion.status == Status::kSuccess});
}

void EngineHost::End::on_receive_completion(const Completion& completion) {
  if (completion.status == Status::kSuccess)
    host_.news_.push_back({qp_.number(), completion.id, true, true});
}

EngineHost::EngineHost(uint32_t index, const Scenario& scenario, Fabric& fabric,
                       Application& application, Random& random)
    : index_(index),
      scenario_(scenario),
      medium_(fabric.medium()),
      application_(application),
      poll_phase_(random.below(scenario.poll_interval.count())),
      nics_(scenario.fabric.planes),
      datapath_(std::make_unique<Datapath>(
          EngineSettings{.plane_gbps = std::vector(nics_.size(), scenario.fabric.host_gbps),
                         .seed = static_cast<uint32_t>(random.next())},
          framing_for(scenario))),
      engine_(&datapath_->engine()) {
  for (size_t plane = 0; plane < nics_.size(); ++plane) {
    Nic& nic = nics_[plane];
    nic.host = this;
    nic.plane = plane;
    nic.link = &fabric.attach(index, plane, nic);
  }
  set_time();
  engine_->mrs().add(kKey, {.mover = this,
                            .pd = kPd,
                            .length = kMaxRequestBytes,
                            .access = kLocalWrite | kRemoteWrite,
                            .relaxed_ordering = true});
}

void EngineHost::set_time() { engine_->set_time(kEpoch + medium_.events.now()); }

void EngineHost::on_links_changed() {
  set_time();
  for (const Nic& nic : nics_) engine_->set_link(nic.plane, nic.link->condition().up);
  wake_at(medium_.events.now());
}

void EngineHost::wake_at(Nanos time) {
  if (const Nanos interval = scenario_.poll_interval; interval > 0ns) {
    time += (interval - (time + poll_phase_) % interval) % interval;
  }
  if (time >= alarm_at_) return;
  alarm_at_ = time;
  medium_.events.schedule(time, alarm_);
}

void EngineHost::on_alarm() {
  if (medium_.events.now() < alarm_at_) return;
  alarm_at_ = kNever;
  set_time();
  for (Nic& nic : nics_) {
    for (std::span rest = nic.arrived; !rest.empty();) {
      const size_t count = std::min(rest.size(), Engine::kMaxBurst);
      receive(nic, rest.first(count));
      rest = rest.subspan(count);
    }
    nic.arrived.clear();
  }
  engine_->run_timers();
  proceed();
}

void EngineHost::Nic::act(Packet* packet) {
  if (packet != nullptr && host->scenario_.poll_interval > 0ns) {
    arrived.push_back(packet);
    host->wake_at(host->medium_.events.now());
    return;
  }
  host->set_time();
  if (packet != nullptr) {
    host->receive(*this, {&packet, 1});
  } else {
    awaits_room = false;
  }
  host->proceed();
}

void EngineHost::receive(Nic& nic, std::span<Packet* const> packets) {
  const std::span burst = std::span(scratch.burst).first(packets.size());
  for (size_t i = 0; i < packets.size(); ++i) {
    const Packet& packet = *packets[i];
    burst[i] = {.envelope = {.peer = address_of(packet.from, nic.plane),
                             .source_port = packet.source_port,
                             .ecn = packet.marked ? Ecn::kCongested : Ecn::kEct0},
                .data = &scratch.bytes[i * kHeaderBytes],
                .size = packet.wire_bytes - framing_bytes(scenario_.fabric)};
    std::memcpy(burst[i].data, packet.headers.data(), kHeaderBytes);
    medium_.packets.release(packets[i]);
  }
  datapath_->receive(nic.plane, burst);
  datapath_->spent(nic.plane).clear();
  if (!application_.traces_acknowledgments()) return;
  for (const Datagram& datagram : burst) trace(datagram);
}

void EngineHost::trace(const Datagram& datagram) {
  const Bytes body = datagram.bytes();
  if (wire::classify(body) != wire::Kind::kAck) return;
  const wire::Ack ack = wire::decode_ack(body);
  const Nanos now = medium_.events.now();
  const Nanos age(static_cast<int32_t>((kEpoch + now).count() - ack.echoed_timestamp));
  application_.on_acknowledged(ack.connection.destination_qp, now - age);
}

void EngineHost::transmit(Nic& nic) {
  Datagram buffer{.data = scratch.bytes.data()};
  if (datapath_->transmit(nic.plane, {&buffer, 1}) == 0) return;
  const Datagram out = datapath_->outgoing(nic.plane).front();
  datapath_->outgoing(nic.plane).clear();
  Packet& packet = *medium_.packets.acquire();
  packet.from = index_;
  packet.to = host_at(out.envelope.peer);
  packet.wire_bytes = out.size + framing_bytes(scenario_.fabric);
  packet.source_port = out.envelope.source_port;
  packet.priority = out.envelope.dscp >> 3;
  packet.is_data = wire::classify(out.bytes().first(out.size - mcrc_bytes(scenario_.fabric))) ==
                   wire::Kind::kData;
  packet.marked = false;
  packet.deepest_bytes = 0;
  std::memcpy(packet.headers.data(), out.data, kHeaderBytes);
  nic.link->send(&packet);
}

// Sending on one plane can give another something to send, so waiting is arranged afterwards.
void EngineHost::proceed() {
  EventQueue& events = medium_.events;
  for (Nic& nic : nics_) {
    if (nic.link->free_at() <= events.now() && engine_->has_output(nic.plane)) transmit(nic);
  }
  for (Nic& nic : nics_) {
    if (nic.awaits_room || !engine_->has_output(nic.plane)) continue;
    nic.awaits_room = true;
    events.schedule(nic.link->free_at(), nic);
  }
  if (const Nanos deadline = engine_->next_deadline(); deadline != kNever) {
    wake_at(std::max(deadline - kEpoch, events.now()));
  }

  // By index, because posting to a failed QP adds its completion at once.
  for (size_t i = 0; i < news_.size(); ++i) {
    const News news = news_[i];
    news.at_receiver ? application_.on_arrived(news.connection, news.message)
                     : application_.on_completed(news.connection, news.message, news.succeeded);
  }
  news_.clear();
}

}  // namespace braid::sim
