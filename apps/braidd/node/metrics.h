#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "apps/common/config/daemon_config.h"

namespace prometheus {
class Exposer;
}

namespace braid::daemon {

/// Serves /metrics to Prometheus. Its threads see only what the control thread has last published,
/// so no number of scrapes can disturb a worker.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  /// Nullopt stops serving. If this throws, the old address is still served.
  void listen(const std::optional<MetricsSettings>& where);
  bool is_on() const { return exposer_ != nullptr; }

  /// Takes what status_of gives.
  void publish(const nlohmann::ordered_json& status);

 private:
  class Snapshot;

  void open(const std::optional<MetricsSettings>& where);

  const std::shared_ptr<Snapshot> snapshot_;
  std::optional<MetricsSettings> where_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace braid::daemon
