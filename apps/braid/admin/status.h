// `braid status` and `braid top`.
#pragma once

#include <cstdint>

#include "transport/base/time.h"

namespace braid::cli {

struct StatusOptions {
  bool json = false;
  bool flows = false;
  Nanos interval = 200ms;  // Over which rates are measured.
};

struct TopOptions {
  bool flows = false;
  Nanos interval = 1s;
  uint64_t count = UINT64_MAX;
};

void print_status(const StatusOptions& options);

/// Redraws a terminal. To anything else it prints one view after another.
void show_top(const TopOptions& options);

}  // namespace braid::cli
