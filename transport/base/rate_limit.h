#pragma once

#include <algorithm>
#include <cstdint>

#include "transport/base/time.h"

namespace braid {

/// A token bucket: in any time t it allows at most `burst` + t x `per_second` events.
class RateLimit {
 public:
  constexpr RateLimit(uint32_t per_second, uint32_t burst)
      : cost_(Nanos(1s) / per_second), allowance_(burst * cost_) {}

  /// A true answer counts as an event.
  bool allows(Nanos now) {
    const Nanos paid_until = std::max(paid_until_, now) + cost_;
    if (paid_until > now + allowance_) return false;
    paid_until_ = paid_until;
    return true;
  }

 private:
  Nanos cost_;
  Nanos allowance_;
  Nanos paid_until_{};
};

}  // namespace braid
