#include "drivers/port/faults/loss_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "braid/verbs.h"
#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid {

std::optional<Burst> Burst::parse(std::string_view text) {
  const std::optional<double> packets = parse_number(text);
  const Burst burst{packets ? 0ns : parse_time(text).value_or(0ns),
                    std::max(packets.value_or(1), 1.0)};
  const bool named = packets ? *packets == 0 || *packets >= 1 : burst.time > 0ns;
  return named && burst.is_valid() ? std::optional(burst) : std::nullopt;
}

bool Burst::is_valid() const {
  return packets >= 0 && packets <= BRAID_MAX_FAULT_BURST && time >= 0ns &&
         time <= Nanos(BRAID_MAX_FAULT_BURST_NS);
}

std::string Burst::to_string() const {
  return time > 0ns ? format_time(time) : format("{:g}", packets);
}

// The chance of a loss is a weighted mean of the last packet's result (1 if lost) and the long-run
// fraction. `memory` weights the last result, so that a run of losses has the burst's mean length.
bool LossModel::loses(Nanos now, uint64_t random) {
  const std::chrono::duration<double> elapsed = now - std::exchange(decided_at_, now);
  double memory = 0;
  if (fraction_ < 1 && burst_.time > 0ns) {
    memory = std::exp(-(elapsed / burst_.time) / (1 - fraction_));
  } else if (fraction_ < 1 && burst_.packets > 1) {
    memory = std::max(0.0, 1 - 1 / (burst_.packets * (1 - fraction_)));
  }
  const double chance = fraction_ + memory * ((lost_last_ ? 1 : 0) - fraction_);
  return lost_last_ = static_cast<double>(random >> 11) * 0x1p-53 < chance;
}

}  // namespace braid
