// `braid ping`, `braid drain` and `braid undrain`.
#pragma once

#include <cstdint>
#include <string>

#include "transport/base/time.h"

namespace braid::cli {

struct PingOptions {
  std::string address;
  std::string device;  // Empty for the first.
  uint32_t count = 3;
  Nanos timeout = 1s;
};

/// Fails when a plane gave no answer at all.
void ping(const PingOptions& options);

void set_drained(const std::string& port, bool drained);

}  // namespace braid::cli
