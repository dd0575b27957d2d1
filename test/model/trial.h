#pragma once

#include <string>

#include "test/model/schedule.h"

namespace braid::test {

/// Once faults stop, all work must finish within this: a timer that has backed off as far as it
/// can, and the work itself.
inline constexpr Nanos kTimeToRecover = 200ms;

struct Outcome {
  std::string complaint;  // Empty if the engines did as the model does.
  Nanos recovery{};       // From the end of the faults to that of the work.
  Counters counters;      // Of both engines together.
};

/// Runs two engines through the schedule in virtual time. It is repeatable.
Outcome run_trial(const Schedule& schedule);

}  // namespace braid::test
