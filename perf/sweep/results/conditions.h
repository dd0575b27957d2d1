#pragma once

#include <ctime>
#include <nlohmann/json.hpp>
#include <string>

#include "perf/sweep/link.h"
#include "perf/sweep/options.h"

namespace braid::sweep {

/// Where and how a sweep is measured: all of sweep.json but its notes and points.
class Conditions {
 public:
  explicit Conditions(const Options& options);

  nlohmann::ordered_json document(const char* status, const std::vector<Row>& rows) const;

  /// The lines above the table.
  std::string heading(const std::vector<Row>& rows) const;

  // These stay as they are in the simulator.
  Json initiator{{"machine", nullptr}, {"device", nullptr}, {"uid", nullptr}};
  Json target;
  Json daemons = Json::array();

 private:
  nlohmann::ordered_json settings(const std::vector<Row>& rows) const;
  std::string wire() const;
  std::string place() const;

  const Options& options_;
  const Method method_;
  const std::time_t started_ = std::time(nullptr);
  const nlohmann::ordered_json lab_settings_;
};

}  // namespace braid::sweep
