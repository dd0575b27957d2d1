#include "perf/sweep/daemon.h"

#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::sweep {

LocalDaemon::LocalDaemon(const std::string& socket, std::string device,
                         std::optional<uid_t> qp_faults_user)
    : control_(socket), device_(std::move(device)), qp_faults_user_(qp_faults_user) {}

void LocalDaemon::hold(const Point& point) {
  cli::Json request{{"command", "hold_faults"},
                    {"loss", point.loss_percent / 100},
                    {"burst", point.burst.packets},
                    {"burst_ns", point.burst.time.count()},
                    {"reorder", point.reorder_percent / 100},
                    {"delay_ns", point.delay.count()},
                    {"rate_gbps", point.rate_gbps}};
  if (!device_.empty()) request["device"] = device_;
  if (qp_faults_user_) request["qp_faults_uid"] = *qp_faults_user_;
  try {
    control_.call(request);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(format("cannot inject faults: {}", error.what()));
  }
}

Daemon::Reading LocalDaemon::read() {
  Reading reading;
  const cli::Json status = control_.status();
  for (const cli::Json& device : status.at("devices")) {
    if (!device_.empty() && device.at("name") != device_) continue;
    if (reading.address.empty()) reading.address = device.at("address");
    for (const auto& [name, value] : device.at("counters").items()) {
      reading.counters[name] += value.get<uint64_t>();
    }
    for (const cli::Json& port : device.at("ports")) {
      for (const cli::Json& fault : port.at("faults")) reading.has_faults |= fault != 0;
    }
  }
  if (reading.address.empty()) throw UsageError(format("the daemon has no device {}", device_));
  return reading;
}

}  // namespace braid::sweep
