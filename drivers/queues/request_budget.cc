#include "drivers/queues/request_budget.h"

#include <spdlog/spdlog.h>

namespace braid::device {

bool RequestBudget::grow(uint64_t bytes) {
  const uint64_t step = std::max(bytes, kStepBytes);
  if (charge_.try_add({.memory_bytes = step})) {
    spare_bytes_ += step;
    return true;
  }
  warn_of_limit();
  return false;
}

void RequestBudget::warn_of_limit() {
  if (std::exchange(has_warned_, true)) return;
  spdlog::warn(
      "{} holds all the memory that it may, so its work requests wait in their queues and very "
      "long ones fail; raise user_share, or have it make fewer queues",
      label_);
}

}  // namespace braid::device
