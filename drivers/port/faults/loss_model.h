// Random loss that comes in bursts, for the daemon's faults and the simulator's links.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transport/base/time.h"

namespace braid {

/// The mean length of a run of losses, in packets or in time.
struct Burst {
  /// Describes what `parse` takes, for error messages.
  static constexpr const char* kExpected = "1 to 1000 packets, or a time of up to 1s such as 50us";

  /// "20" or "50us". Nullopt for anything else, and beyond the limits.
  static std::optional<Burst> parse(std::string_view text);

  bool is_valid() const;
  bool is_independent() const { return packets <= 1 && time == 0ns; }
  std::string to_string() const;
  auto operator<=>(const Burst&) const = default;

  Nanos time{};        // If not zero, `packets` is ignored.
  double packets = 1;  // 1 or less for independent losses.
};

/// Gilbert's model: a link is either good or bad, and loses every packet while it is bad.
///
/// With a burst in packets the state changes only as packets pass, so a sender that falls silent
/// makes a burst last longer. With a burst in time it changes whether or not anything is sent.
class LossModel {
 public:
  /// The link is bad for `fraction` of the packets, or of the time.
  void configure(double fraction, Burst burst) {
    fraction_ = fraction;
    burst_ = burst;
    lost_last_ = false;
  }

  bool lost_last() const { return lost_last_; }

  /// Decides the next packet's fate from 64 random bits.
  bool loses(Nanos now, uint64_t random);

 private:
  double fraction_ = 0;
  Burst burst_;
  Nanos decided_at_{};
  bool lost_last_ = false;
};

}  // namespace braid
