// Stands in for this folder in a build without DPDK.

#include "drivers/os/error.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/dpdk/eal.h"

namespace braid::dpdk {
namespace {

constexpr const char* kAbsent =
    "this braidd was built without DPDK, and has only the udp driver; set driver: udp, or build it "
    "with -Ddpdk=true";

}  // namespace

void start_eal(const EalSettings& /*settings*/, std::span<const PortSettings> /*ports*/) {
  throw UsageError(kAbsent);
}

void stop_eal() {}

uint32_t choose_mtu(const PortSettings& /*settings*/) { throw UsageError(kAbsent); }

std::vector<std::unique_ptr<Port>> open_port(const PortSettings& /*settings*/) {
  throw UsageError(kAbsent);
}

}  // namespace braid::dpdk
