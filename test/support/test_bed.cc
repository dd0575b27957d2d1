#include "test/support/test_bed.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "transport/framing/mcrc.h"

namespace braid::test {
namespace {

EngineSettings settings_for(const TestBed::Options& options, uint32_t host) {
  const uint8_t planes = host == 0 ? options.planes : options.planes_of_b.value_or(options.planes);
  return {.plane_gbps = std::vector<uint32_t>(planes, options.gbps),
          .capacity_gbps = options.capacity_gbps,
          .turn_packets = options.turn_packets,
          .seed = static_cast<uint32_t>(options.seed * 2 + host),
          .batch_buffers = options.batch_buffers};
}

template <class Packet>
std::vector<uint8_t> encode_whole(const Packet& packet) {
  std::vector<uint8_t> body(wire::kMaxPacketBytes);
  body.resize(wire::encode(packet, body.data()));
  return body;
}

}  // namespace

std::optional<wire::DataPacket> Flight::data() const {
  return kind() == wire::Kind::kData ? std::optional(wire::decode_data(body())) : std::nullopt;
}

std::optional<wire::Ack> Flight::ack() const {
  return kind() == wire::Kind::kAck ? std::optional(wire::decode_ack(body())) : std::nullopt;
}

std::vector<uint8_t> encode(wire::DataPacket packet) {
  if (packet.padding == 0) packet.padding = wire::padding_for(packet.payload.size());
  std::vector<uint8_t> body(wire::kMaxPacketBytes);
  body.resize(wire::encode_headers(packet, body.data()));
  body.insert(body.end(), packet.payload.begin(), packet.payload.end());
  body.resize(body.size() + packet.padding);
  return body;
}

std::vector<uint8_t> encode(const wire::Ack& ack) { return encode_whole(ack); }
std::vector<uint8_t> encode(const wire::RnrCancel& cancel) { return encode_whole(cancel); }
std::vector<uint8_t> encode(const wire::Echo& echo) { return encode_whole(echo); }

TestBed::TestBed(Options bed_options)
    : options(std::move(bed_options)),
      profile_of_b(options.profile),
      a(1, settings_for(options, 0)),
      b(2, settings_for(options, 1)),
      now(options.start),
      random_(options.seed) {
  link_free_at_.fill(std::vector<Nanos>(options.planes));
  skip(0ns);
}

void TestBed::connect(FakeHost& on, QueuePair& qp, uint32_t peer_qp) {
  const bool is_a = &on == &a;
  const uint32_t mtu = is_a ? options.mtu : options.mtu_of_b.value_or(options.mtu);
  const uint32_t psn = is_a ? options.psn : options.psn_of_b.value_or(options.psn);
  Peer peer{peer_qp, mtu, {}, is_a ? &options.profile : &profile_of_b};
  for (uint8_t plane = 0; plane < on.planes(); ++plane) {
    peer.paths.push_back({plane, (is_a ? b : a).address(plane)});
  }
  for (const auto& tag : qp.tags()) {
    tag->start_receiving_at(psn);
    tag->start_sending_at(psn);
  }
  peer.dscp = options.dscp;
  peer.verified = options.verified;
  qp.connect(peer);
  qp.set_retry_limits(options.limits);
}

void TestBed::connect(Endpoint& on_a, Endpoint& on_b) {
  connect(a, *on_a.qp, on_b.qp->number());
  connect(b, *on_b.qp, on_a.qp->number());
}

bool TestBed::run_until(const std::function<bool()>& done, Nanos limit) {
  const Nanos end = now + limit;
  while (!done()) {
    if (now >= end) return false;
    step(end);
  }
  return true;
}

void TestBed::run_for(Nanos time) {
  run_until([] { return false; }, time);
}

bool TestBed::await_sends(const Endpoint& endpoint, size_t count) {
  return run_until([&] { return endpoint.sends.size() >= count; });
}

bool TestBed::await_receives(const Endpoint& endpoint, size_t count) {
  return run_until([&] { return endpoint.receives.size() >= count; });
}

void TestBed::skip(Nanos time) {
  now += time;
  for (FakeHost* each : {&a, &b}) {
    each->set_time(now);
    each->poll();
    each->engine.run_timers();
  }
}

// Time stands still in a step that may have caused completions, so the caller can react to them.
void TestBed::step(Nanos limit) {
  Nanos next = limit;
  for (int from = 0; from < 2; ++from) {
    Engine& engine = host(from).engine;
    if (engine.is_unsettled()) next = now;
    engine.settle();
    for (uint8_t plane = 0; plane < host(from).planes(); ++plane) {
      Nanos& free_at = link_free_at_[from][plane];
      const size_t burst = options.poll_interval > 0ns ? 8 : 1;
      const bool has_room = free_at - options.port_queue <= now;
      for (Flight& flight : transmit(from, plane, has_room ? burst : 0)) {
        free_at = std::max(free_at, now) + Nanos(8 * (flight.bytes.size() + 66) / options.gbps);
        launch(std::move(flight), free_at + options.one_way);
      }
      if (host(from).has_output(plane))
        next = std::min(next, std::max(free_at - options.port_queue, now));
    }
    next = std::min(next, host(from).next_deadline());
  }
  if (!in_flight_.empty()) next = std::min(next, in_flight_.begin()->first);

  now = std::max(now, next);
  for (FakeHost* each : {&a, &b}) each->set_time(now);
  deliver();
  skip(0ns);
}

std::vector<Flight> TestBed::transmit(int from, uint8_t plane, size_t most) {
  if (most == 0) return {};
  std::vector<Flight> flights;
  for (Frame& frame : host(from).transmit(plane, most)) {
    flights.push_back({from, plane, frame.envelope, std::move(frame.bytes), now});
  }
  return flights;
}

std::vector<Flight> TestBed::take_output(FakeHost& from) {
  std::vector<Flight> all;
  for (uint8_t plane = 0; plane < from.planes(); ++plane) {
    while (from.has_output(plane)) {
      std::ranges::move(transmit(&from == &a ? 0 : 1, plane, Engine::kMaxBurst),
                        std::back_inserter(all));
    }
  }
  return all;
}

bool TestBed::chance(double probability) {
  return probability > 0 && std::uniform_real_distribution<>()(random_) < probability;
}

void TestBed::launch(Flight flight, Nanos arrival) {
  EXPECT_EQ(flight.envelope.peer, host(1 - flight.from).address(flight.plane));
  if (tamper) tamper(flight);
  if (flight.dropped || flight.plane >= b.planes() || chance(faults.loss)) return;
  if (chance(faults.mark)) flight.envelope.ecn = Ecn::kCongested;
  if (chance(faults.corrupt)) flight.bytes[random_() % flight.bytes.size()] ^= 1 << random_() % 8;

  const auto schedule = [&](Flight copy, bool late) {
    Nanos at = arrival + copy.delay;
    if (late) at += Nanos(random_() % (6 * options.one_way.count()));
    if (options.poll_interval > 0ns) at += options.poll_interval - at % options.poll_interval;
    in_flight_.emplace(at, std::move(copy));
  };
  if (chance(faults.duplicate)) schedule(flight, chance(0.5));
  schedule(std::move(flight), chance(faults.reorder));
}

void TestBed::deliver() {
  std::map<std::pair<int, uint8_t>, std::vector<Flight>> by_link;
  while (!in_flight_.empty() && in_flight_.begin()->first <= now) {
    Flight flight = std::move(in_flight_.extract(in_flight_.begin()).mapped());
    by_link[{flight.from, flight.plane}].push_back(std::move(flight));
  }
  for (auto& [link, flights] : by_link) {
    for (std::span<Flight> rest = flights; !rest.empty();) {
      const size_t count = std::min(rest.size(), Engine::kMaxBurst);
      deliver(host(1 - link.first), link.second, rest.first(count));
      rest = rest.subspan(count);
    }
  }
}

void TestBed::deliver(FakeHost& to, uint8_t plane, std::span<Flight> flights) {
  std::vector<Frame> burst;
  for (Flight& flight : flights) {
    Envelope envelope = flight.envelope;
    envelope.peer = host(flight.from).address(plane);
    burst.push_back({envelope, std::move(flight.bytes)});
  }
  to.receive(plane, std::move(burst));
}

void TestBed::inject(FakeHost& to, const std::vector<std::vector<uint8_t>>& bodies, Ecn ecn) {
  std::vector<Flight> flights;
  for (const std::vector<uint8_t>& body : bodies) {
    Flight& flight = flights.emplace_back();
    flight.from = &to == &a ? 1 : 0;
    flight.envelope = {.source_port = 50000, .ecn = ecn};
    flight.bytes = body;
    flight.bytes.resize(body.size() + wire::kMcrcBytes);
    wire::seal(flight.bytes);
  }
  deliver(to, 0, flights);
}

}  // namespace braid::test
