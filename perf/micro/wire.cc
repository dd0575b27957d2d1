// One end of the lab's vhost wire, spinning, with no daemon or program around it.
//
// Usage: wire stream|frames|sends SOCKET END MEBIBYTES
//        wire port SOCKET END
//
// End 0 starts first, and end 1 once SOCKET exists. For each slice, end 0 prints the Gb/s of a
// stream over that much memory, or a round trip in microseconds. End 1 runs until it is killed.
//
// `port` only prints the configuration of a daemon's port at that end of such a wire, as JSON.

#include <array>
#include <cstdio>
#include <thread>

#include "drivers/os/bare/huge_pages.h"
#include "drivers/os/bare/word_copy.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/port/dpdk/binding.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/dpdk/eal.h"
#include "perf/micro/bare_host.h"
#include "perf/micro/round_trips.h"
#include "perf/micro/slices.h"
#include "transport/framing/mcrc.h"

namespace braid::micro {
namespace {

constexpr uint32_t kPayloadBytes = 4096;
constexpr uint32_t kHeaderBytes = 48;  // As many as a write has.
constexpr uint32_t kSmallBytes = 64;

IpPrefix address_of(int end) { return *IpPrefix::parse(format("127.1.1.{}/24", end + 1)); }

class End {
 public:
  End(Port& port, int end, size_t working_set)
      : port_(port), peer_(address_of(1 - end).address), memory_(working_set + kHugePageBytes, 1) {
    use_huge_pages(memory());
    port_.attach_thread();
    while (!port_.maintain(monotonic_now())) std::this_thread::sleep_for(1ms);
  }

  // The raw limit: one copy and one CRC on each side, and no protocol.
  [[noreturn]] void send_stream() {
    for (;;) {
      const Nanos now = monotonic_now();
      if (++passes_ % kPassesBetweenReceives == 0) port_.release(receive(now));
      const std::span<Datagram> burst = port_.transmit_buffers(now);
      for (Datagram& packet : burst) {
        address(packet, kHeaderBytes + kPayloadBytes + wire::kMcrcBytes);
        std::memcpy(packet.data + kHeaderBytes, next_payload(),
                    packet.size - kHeaderBytes - wire::kMcrcBytes);
        wire::seal(packet.bytes());
      }
      if (!burst.empty()) send(burst, now);
    }
  }

  double receive_stream_gbps(Nanos duration) {
    while (receive_stream_for(kWarmUp) == 0) continue;
    return gbps(receive_stream_for(duration) * kPayloadBytes, duration);
  }

  void send_frame() {
    const Nanos now = monotonic_now();
    std::span<Datagram> buffers;
    while (buffers.empty()) buffers = port_.transmit_buffers(monotonic_now());
    address(buffers.front(), kHeaderBytes + kSmallBytes);
    send(buffers.first(1), now);
  }

  void await_frame() {
    const Nanos now = monotonic_now();
    std::span<Datagram> burst;
    for (; burst.empty(); port_.flush(now)) burst = receive(now);
    port_.release(burst);
  }

  void send_message() {
    if (host_ == nullptr) start_engine();
    host_->send(kSmallBytes);
    transmit();
  }

  // As in a worker, the acknowledgment leaves in the pass that delivers the message.
  void await_message() {
    if (host_ == nullptr) start_engine();
    host_->post_receive();
    for (const uint64_t before = host_->received; host_->received == before; transmit()) {
      const Nanos now = monotonic_now();
      host_->engine.set_time(now);
      if (const std::span<Datagram> burst = receive(now); !burst.empty()) {
        host_->datapath.receive(0, burst);
        port_.release(host_->datapath.spent(0));
        host_->datapath.spent(0).clear();
      }
      host_->engine.run_timers();
    }
  }

 private:
  static constexpr uint32_t kPassesBetweenReceives = 64;  // Only ARP comes the other way.

  MutableBytes memory() {
    const size_t lead = -reinterpret_cast<uintptr_t>(memory_.data()) % kHugePageBytes;
    return MutableBytes(memory_).subspan(lead, memory_.size() - kHugePageBytes);
  }

  uint8_t* next_payload() {
    offset_ = offset_ + kPayloadBytes < memory().size() ? offset_ + kPayloadBytes : 0;
    return &memory()[offset_];
  }

  bool is_uncached() { return memory().size() > kHugePageBytes; }

  // Out of the cache, non-temporal stores are the faster, and the daemon uses them too.
  void store(const uint8_t* payload, size_t bytes) {
    if (is_uncached()) {
      stream_whole_words({.target = next_payload(), .source = payload}, bytes);
    } else {
      std::memcpy(next_payload(), payload, bytes);
    }
  }

  // The packets are in the first of the buffers that the port has just offered.
  void send(std::span<const Datagram> packets, Nanos now) {
    port_.take_buffers(packets.size());
    port_.send(packets, now);
  }

  void address(Datagram& packet, uint32_t size) const {
    packet.envelope = {peer_, wire::kDefaultUdpPort};
    packet.size = size;
  }

  std::span<Datagram> receive(Nanos now) {
    return std::span(received_).first(port_.receive(received_, now));
  }

  uint64_t receive_stream_for(Nanos duration) {
    uint64_t packets = 0;
    const Nanos end = monotonic_now() + duration;
    for (Nanos now = monotonic_now(); now < end; now = monotonic_now()) {
      port_.flush(now);
      const std::span<Datagram> burst = receive(now);
      for (const Datagram& packet : burst) {
        const uint8_t* upcoming = &packet != &burst.back() ? std::next(&packet)->data : nullptr;
        if (!wire::is_intact(packet.bytes(), upcoming))
          throw std::runtime_error("a frame came damaged");
        store(packet.data + kHeaderBytes, packet.size - kHeaderBytes - wire::kMcrcBytes);
      }
      if (is_uncached()) finish_streaming();
      port_.release(burst);
      packets += burst.size();
    }
    return packets;
  }

  void start_engine() {
    host_ = std::make_unique<BareHost>(EngineSettings{.max_mtu = kPayloadBytes},
                                       std::make_unique<McrcFraming>(), peer_,
                                       memory().first(kSmallBytes), true);
    host_->engine.set_time(monotonic_now());
    host_->post_receive();
  }

  void transmit() {
    const Nanos now = monotonic_now();
    if (host_->engine.has_output(0)) {
      host_->datapath.transmit(0, port_.transmit_buffers(now));
      send(host_->datapath.outgoing(0), now);
      host_->datapath.outgoing(0).clear();
    }
    port_.flush(now);
  }

  Port& port_;
  const IpAddress peer_;
  std::vector<uint8_t> memory_;
  size_t offset_ = 0;
  uint32_t passes_ = 0;
  std::array<Datagram, Port::kBurst> received_;
  std::unique_ptr<BareHost> host_;
};

void round_trips(End& end, bool measures, void (End::*send)(), void (End::*await)()) {
  if (!measures) {
    for (;;) {  // It answers until the benchmark ends the process.
      (end.*await)();
      (end.*send)();
    }
  }
  const auto round_trip = [&] {
    (end.*send)();
    (end.*await)();
  };
  serve_slices([&](Nanos duration) {
    median_microseconds(kWarmUp, round_trip);
    return median_microseconds(duration, round_trip);
  });
}

void serve(End& end, const std::string& what, bool measures) {
  if (what == "frames") return round_trips(end, measures, &End::send_frame, &End::await_frame);
  if (what == "sends") return round_trips(end, measures, &End::send_message, &End::await_message);
  if (!measures) end.send_stream();
  serve_slices([&](Nanos duration) { return end.receive_stream_gbps(duration); });
}

PortSettings port_at(int end, const std::string& socket) {
  return {.device = dpdk::vhost_wire_device(end, 0, socket),
          .address = address_of(end),
          .descriptors = dpdk::kVhostWireRing};
}

void print_port(const PortSettings& port) {
  std::cout << format(R"({{"driver": "dpdk", "device": "{}", "address": "{}", "descriptors": {}}})",
                      port.device, port.address.to_string(), port.descriptors);
}

int run(int argc, char** argv) {
  const std::string what = argc > 1 ? argv[1] : "";
  if (argc != (what == "port" ? 4 : 5)) throw UsageError("see the head of wire.cc for its usage");
  const std::string socket = argv[2];
  const int end = std::stoi(argv[3]);
  if (what == "port") {
    print_port(port_at(end, socket));
    return 0;
  }
  const size_t mebibytes = std::stoul(argv[4]);
  // vhost listens before its port has started, when a peer must not connect yet. So its socket gets
  // its name only afterwards.
  const std::string first_name = end == 0 ? socket + ".starting" : socket;
  const PortSettings settings = port_at(end, first_name);
  const dpdk::Eal eal({}, {&settings, 1});
  const auto queues = dpdk::open_port(settings);
  if (end == 0) checked(std::rename(first_name.c_str(), socket.c_str()), "rename");
  End own(*queues.front(), end, mebibytes << 20);
  serve(own, what, end == 0);
  return 0;
}

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) try {
  return braid::micro::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "wire: %s\n", error.what());
  return 1;
}
