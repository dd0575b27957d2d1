// `--server` and `--peer`, which find each other over the kernel's TCP.
#pragma once

#include <string>

#include "drivers/os/signals.h"
#include "drivers/port/ip/endpoint.h"
#include "perf/sweep/options.h"

namespace braid::sweep {

class ControlAddress {
 public:
  static constexpr const char* kDefaultPort = "18530";

  /// "HOST", "HOST:PORT" or "[IPV6]:PORT". Throws a UsageError that names `flag`.
  ControlAddress(const char* flag, const std::string& text);

  Fd listen() const;

  /// Gives a server that is still starting a few seconds.
  Fd connect(const StopSignals& signals) const;

  std::string to_string() const;

 private:
  net::Endpoint endpoint_{};
};

/// Lends this host's daemon to one sweep.
void serve(const Options& options);

}  // namespace braid::sweep
