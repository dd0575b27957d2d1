// The daemon's configuration and the simulator's scenarios. Each input is read as both.

#include "apps/common/config/daemon_config.h"
#include "drivers/os/error.h"
#include "perf/sim/scenario.h"
#include "test/fuzz/input.h"

namespace braid::fuzz {
namespace {

/// Any other exception is a finding too.
void read_or_refuse(auto read) {
  try {
    read();
  } catch (const UsageError& error) {
    const std::string_view message = error.what();
    check(message.starts_with("input:") && message.find('\n') == std::string_view::npos,
          "a refusal is one line, which names the file");
  }
}

}  // namespace

void run(Input input) {
  const Bytes bytes = input.bytes(SIZE_MAX);
  const std::string text(bytes.begin(), bytes.end());
  read_or_refuse([&] {
    const daemon::Config config = daemon::read_config(yaml::Value::parse(text, "input"));
    check(!config.devices.empty(), "a daemon has a device");
    for (const device::DeviceSettings& device : config.devices) {
      check(!device.planes.empty() && !device.profiles.empty() && device.workers > 0 &&
                (device.cpus.empty() || device.cpus.size() == device.workers),
            "a device has what it needs to start");
    }
  });
  read_or_refuse([&] {
    const sim::Scenario scenario = sim::Scenario::parse(text, "input");
    check(scenario.sample_interval() > 0ns && scenario.workload.ranks <= scenario.fabric.hosts(),
          "a scenario has what it needs to start");
  });
}

}  // namespace braid::fuzz
