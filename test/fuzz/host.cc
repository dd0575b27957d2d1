#include "test/fuzz/host.h"

#include "drivers/port/settings.h"

namespace braid::fuzz {
namespace {

constexpr uint8_t kAllAccess = kLocalWrite | kRemoteWrite | kRemoteRead | kRemoteAtomic;
constexpr size_t kBurst = 16;
constexpr size_t kShortestRoce = 12 + roce::kIcrcBytes;

}  // namespace

Program::Program(MrTable& mrs) : mrs_(mrs) {
  const auto add = [&](Key key, uint8_t access) {
    Part& part = parts_[key];
    part = {std::vector<uint8_t>(kRegionBytes), key != kForeign,
            (access & (kLocalWrite | kRemoteWrite)) != 0};
    mrs.add(key, {.mover = this,
                  .pd = key == kForeign ? kPd + 1 : kPd,
                  .iova = address_of(key),
                  .address = address_of(key),
                  .length = kRegionBytes,
                  .access = access,
                  .relaxed_ordering = key == kRelaxed,
                  .reduction = {key == kSumming ? Reduction::Operator::kSum
                                                : Reduction::Operator::kNone}});
  };
  add(kOpen, kAllAccess);
  add(kRelaxed, kAllAccess);
  add(kReadOnly, kRemoteRead);
  add(kLocalOnly, kLocalWrite);
  add(kSumming, kRemoteWrite);
  add(kForeign, kAllAccess);
}

Sge Program::some_range(Input& input, uint32_t length, Key last) {
  const uint8_t choice = input.byte();
  const uint32_t key = kOpen + choice / 4 % last;
  const uint32_t room = kRegionBytes - length;
  const std::array<uint32_t, 4> offsets{0, room, std::min(room, 64U), std::min(room, 3U)};
  return {address_of(key) + offsets[choice % 4], length, key};
}

// Its bytes are freed, so that AddressSanitizer sees a copy that still uses them.
void Program::deregister(Key key) {
  mrs_.remove(key);
  parts_[key] = {};
}

size_t Program::perform(std::span<const Copy> copies) {
  for (const Copy& copy : copies) {
    const uint64_t key = copy.address >> 16;
    const uint64_t offset = copy.address - address_of(key);
    check(key < parts_.size() && parts_[key].readable && offset + copy.length <= kRegionBytes,
          "a copy lies inside a region of its own domain");
    Part& part = parts_[key];
    check(part.writable || copy.kind == Copy::Kind::kLoad, "a read-only region is never written");
    part.touched = true;
    if (!part.mapped) return &copy - copies.data();

    uint8_t* target = part.bytes.data() + offset;
    if (copy.is_atomic()) {
      check(copy.length == kAtomicBytes && offset % kAtomicBytes == 0, "an atomic is one word");
      store(target, copy.apply_atomic(load<uint64_t>(target)));
    } else if (copy.kind == Copy::Kind::kReduce) {
      check(key == kSumming && (offset | copy.length) % 4 == 0, "a reduction is of whole elements");
      copy.reduction.apply({copy.buffer, copy.length}, target);
    } else if (copy.kind == Copy::Kind::kLoad) {
      std::copy_n(target, copy.length, copy.buffer);
    } else {
      std::copy_n(copy.buffer, copy.length, target);
    }
  }
  return copies.size();
}

Host::Host(uint8_t number, uint8_t planes, bool direct_ethernet)
    : datapath({.plane_gbps = std::vector<uint32_t>(planes, 100),
                .turn_packets = 4,
                .ud_address = address_of(number, 0),
                .max_mtu = kMaxMtu},
               PortSettings{.ether_type = direct_ethernet}.framing()),
      number_(number),
      has_mcrc_(!direct_ethernet) {}

void Host::set_time(Nanos now) {
  engine.set_time(now);
  engine.run_timers();
}

// Each buffer is an allocation of just the promised size, so that an overrun is seen.
std::vector<Packet> Host::transmit() {
  static std::vector buffers(kBurst, std::vector<uint8_t>(kMaxMtu + wire::kMaxOverheadBytes));
  std::vector<Packet> packets;
  engine.settle();
  for (size_t plane = 0; plane < engine.planes().size(); ++plane) {
    if (!engine.has_output(plane)) continue;
    std::array<Datagram, kBurst> burst;
    for (size_t i = 0; i < kBurst; ++i) burst[i].data = buffers[i].data();
    datapath.transmit(plane, burst);
    for (Datagram& datagram : std::exchange(datapath.outgoing(plane), {})) {
      if (datagram.data == nullptr) continue;
      datagram.envelope.peer = address(plane);
      packets.push_back({static_cast<uint8_t>(plane),
                         datagram.envelope,
                         {datagram.data, datagram.data + datagram.size}});
    }
  }
  return packets;
}

void Host::repair(Packet& packet) const {
  const Envelope& envelope = packet.envelope;
  if (envelope.service == Service::kMetaRoce) {
    if (has_mcrc_ && packet.bytes.size() >= wire::kMcrcBytes) wire::seal(packet.bytes);
  } else if (packet.bytes.size() >= kShortestRoce) {
    roce::seal({envelope.peer, address(0), envelope.source_port}, packet.bytes);
  }
  packet.bytes.shrink_to_fit();
}

void Host::receive(std::vector<Packet> packets) {
  for (size_t plane = 0; plane < engine.planes().size(); ++plane) {
    std::vector<Datagram> burst;
    for (Packet& packet : packets) {
      if (packet.plane != plane || burst.size() == Engine::kMaxBurst) continue;
      repair(packet);
      burst.push_back(
          {packet.envelope, packet.bytes.data(), static_cast<uint32_t>(packet.bytes.size())});
    }
    if (!burst.empty()) datapath.receive(plane, burst);
    datapath.spent(plane).clear();
  }
}

}  // namespace braid::fuzz
