// The settings of the rival transports. docs/comparisons.md explains each, and each named set.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "transport/base/time.h"

namespace braid::yaml {
class Value;
}

namespace braid::sim {

struct FabricSpec;

enum class TransportKind : uint8_t { kBraid, kRoce, kHoma, kTtpoe, kDctcp };

/// In the order of TransportKind.
inline constexpr const char* kTransportNames[] = {"braid", "roce", "homa", "ttpoe", "dctcp"};

struct DcqcnParameters {
  double gain = 1.0 / 256;
  Nanos cnp_interval{};
  Nanos alpha_period{};
  Nanos increase_period{};
  uint64_t byte_counter = 0;  // Zero for none: the timer alone then decides.
  uint32_t fast_steps = 0;
  double additive_gbps = 0;
  double hyper_gbps = 0;
  double min_gbps = 0;
  bool clamp_target = true;  // Otherwise cuts with no increase between them keep the first target.
};

struct RoceParameters {
  uint32_t qps = 1;  // For each connection.
  Nanos timeout{};
  uint64_t window_bytes = 0;  // Of a QP; zero for none.
  uint32_t ack_every = 4;
  bool use_dcqcn = true;
  DcqcnParameters dcqcn;
};

struct HomaParameters {
  uint64_t unscheduled_bytes = 0;
  uint64_t window_bytes = 0;  // Zero to share out `max_incoming_bytes`.
  uint64_t max_incoming_bytes = 0;
  uint32_t overcommitment = 8;
  std::vector<uint64_t> cutoffs;  // Rising, from the top priority; empty to suit the workload.
  double oldest_share = 0.05;
  Nanos timeout{};
};

struct TtpoeParameters {
  uint64_t window_bytes = 1'000'000;
  Nanos timeout{};
  Nanos linger = 1ms;  // How long an idle link stays open.
};

struct DctcpParameters {
  double gain = 1.0 / 16;
  uint32_t initial_window = 10;  // Packets.
  Nanos min_rto{};
};

/// A model of the hosts. Only the parameters of its own kind mean anything.
struct TransportSpec {
  /// With the parameter set `scaled`, which follows from the fabric.
  static TransportSpec scaled(TransportKind kind, const FabricSpec& fabric);

  /// The name of a set, or `base` and the keys that change it. Those for PFC set the fabric.
  void read_parameters(const yaml::Value& value, FabricSpec& fabric);

  bool is_rival() const { return kind != TransportKind::kBraid; }
  const char* name() const { return kTransportNames[static_cast<size_t>(kind)]; }

  TransportKind kind = TransportKind::kBraid;
  std::string set_name;
  RoceParameters roce;
  HomaParameters homa;
  TtpoeParameters ttpoe;
  DctcpParameters dctcp;
};

}  // namespace braid::sim
