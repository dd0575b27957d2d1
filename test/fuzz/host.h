// An engine whose every copy and every packet is checked.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "test/fuzz/input.h"
#include "transport/datapath.h"

namespace braid::fuzz {

/// The keys of a Program's regions.
enum Key : uint32_t {
  kOpen = 1,   // It allows everything.
  kRelaxed,    // So does this, with relaxed ordering.
  kReadOnly,   // For this program and its peers.
  kLocalOnly,  // Peers may not touch it.
  kSumming,    // A reduce key.
  kForeign,    // It is in another protection domain.
};

/// Memory at made-up addresses. A copy that its regions do not allow is a finding.
class Program final : public ImmediateMover {
 public:
  static constexpr uint64_t kPd = 1;
  static constexpr uint32_t kRegionBytes = 4096;

  explicit Program(MrTable& mrs);

  static uint64_t address_of(uint32_t key) { return uint64_t{key} << 16; }

  /// A range of one of the first regions, often at its very end.
  static Sge some_range(Input& input, uint32_t length, Key last = kRelaxed);

  void deregister(Key key);

  /// Copies to it fail from now on.
  void unmap(Key key) { parts_[key].mapped = false; }

  bool was_touched(Key key) const { return parts_[key].touched; }

  size_t perform(std::span<const Copy> copies) override;

 private:
  struct Part {
    std::vector<uint8_t> bytes;
    bool readable = false;
    bool writable = false;
    bool mapped = true;
    bool touched = false;
  };

  MrTable& mrs_;
  std::array<Part, kForeign + 1> parts_;  // By key.
};

struct Packet {
  uint8_t plane = 0;
  Envelope envelope;
  std::vector<uint8_t> bytes;
};

class Host {
 public:
  static constexpr uint32_t kMaxMtu = 1024;

  Host(uint8_t number, uint8_t planes, bool direct_ethernet = false);

  static IpAddress address_of(uint8_t number, uint8_t plane) {
    return IpAddress::from_v4({10, plane, 0, number});
  }
  IpAddress address(uint8_t plane) const { return address_of(number_, plane); }

  /// Moves the clock, and fires timers.
  void set_time(Nanos now);

  /// A burst from each plane, each packet as its receiver would see it.
  std::vector<Packet> transmit();

  /// Puts right their mCRCs or ICRCs, and hands them over as a burst on each plane.
  void receive(std::vector<Packet> packets);

  Datapath datapath;
  Engine& engine = datapath.engine();
  Program program{engine.mrs()};

 private:
  void repair(Packet& packet) const;

  const uint8_t number_;
  const bool has_mcrc_;
};

}  // namespace braid::fuzz
