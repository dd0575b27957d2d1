#pragma once

#include <array>
#include <functional>

#include "perf/sweep/trial.h"

namespace braid::sweep {

/// Two hosts across the spine of the simulator's usual fabric.
class SimRig final : public Rig {
 public:
  /// As Point::transport names them.
  static constexpr std::array kRivals{"roce", "roce-4qp", "homa", "ttpoe", "dctcp"};
  static constexpr const char* kFabric = "400 Gb/s, 8 us round trip, MTU 4096";

  /// Throws a UsageError for a trial that cannot be simulated.
  static void validate(const Trial& trial);

  /// `poll` is called often, and may end a trial by throwing.
  explicit SimRig(std::function<void()> poll) : poll_(std::move(poll)) {}

  Sample measure(const Trial& trial) override;

 private:
  std::function<void()> poll_;
};

}  // namespace braid::sweep
