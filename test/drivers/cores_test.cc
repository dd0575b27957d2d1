// The keys that place workers, against a made-up host.

#include <gmock/gmock.h>

#include "apps/common/config/daemon_config.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::daemon {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Two nodes of two cores with two threads each, and a NIC on node 1.
class CoresTest : public testing::Test {
 protected:
  CoresTest() {
    put("devices/system/node/online", "0-1");
    put("devices/system/node/node0/cpulist", "0-3");
    put("devices/system/node/node1/cpulist", "4-7");
    put("bus/pci/devices/0000:00:00.0/numa_node", "1");
    put("bus/pci/devices/0000:00:00.1/numa_node", "-1");
    for (int cpu = 0; cpu < 8; ++cpu) {
      put(format("devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
          format("{},{}", cpu & ~1, cpu | 1));
    }
  }
  ~CoresTest() override { std::filesystem::remove_all(sysfs); }

  void put(const std::string& file, const std::string& line) const {
    std::filesystem::create_directories((sysfs / file).parent_path());
    write_file(sysfs / file, line + '\n');
  }

  /// A device for each set of keys.
  std::vector<device::DeviceSettings> place(const std::vector<std::string>& keys) const {
    std::string text = "devices:\n";
    for (size_t n = 0; n < keys.size(); ++n) {
      text += format(
          "- {{name: d{0}, {1}, ports: [{{driver: dpdk, device: '0000:00:00.{0}', address: "
          "10.0.{0}.1/24}}]}}\n",
          n, keys[n]);
    }
    Config config = read_config(yaml::Value::parse(text, "f.yaml"));
    place_workers(config.devices, allowed, sysfs);
    return config.devices;
  }

  std::string complaint(const std::vector<std::string>& keys) const {
    try {
      place(keys);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "accepted";
  }

  const std::filesystem::path sysfs =
      testing::TempDir() + format("braid-sysfs-{}", secure_random());
  std::vector<int> allowed{0, 1, 2, 3, 4, 5, 6, 7};
};

TEST_F(CoresTest, AListGivesAWorkerForEachCore) {
  const auto devices = place({"cpus: '4-5,7'", "cpus: [1, 2-3]", "cpu: 6", "workers: 2"});
  EXPECT_THAT(devices[0].cpus, ElementsAre(4, 5, 7));
  EXPECT_EQ(devices[0].planes[0].port.queues, 3);
  EXPECT_EQ(devices[0].planes[0].port.numa_node, 1);
  EXPECT_THAT(devices[1].cpus, ElementsAre(1, 2, 3));
  EXPECT_THAT(devices[2].cpus, ElementsAre(6));
  EXPECT_EQ(devices[3].workers, 2);
  EXPECT_TRUE(devices[3].shares_cores());
}

TEST_F(CoresTest, ANodeGivesWholeCoresFirstAndNoneTwice) {
  const auto devices =
      place({"numa_node: auto, workers: 2", "numa_node: 1", "numa_node: 0", "cpu: 3"});
  EXPECT_THAT(devices[0].cpus, ElementsAre(7, 5));
  EXPECT_THAT(devices[1].cpus, ElementsAre(6));
  EXPECT_THAT(devices[2].cpus, ElementsAre(1));
}

TEST_F(CoresTest, StaysWithinTheCpuset) {
  allowed = {0, 4};
  EXPECT_THAT(place({"numa_node: 1"})[0].cpus, ElementsAre(4));
  EXPECT_THAT(complaint({"numa_node: 1, workers: 2"}), HasSubstr("has 1 left there"));
  EXPECT_THAT(complaint({"cpus: 4-5"}), HasSubstr("may not run on cpu 5"));
}

TEST_F(CoresTest, WhatCannotBeMeantIsRefused) {
  for (const auto& [keys, cause] : std::vector<std::pair<std::string, std::string>>{
           {"workers: 0", "workers"},
           {"workers: 33", "workers"},
           {"cpus: 0-32", "at most 32"},
           {"cpus: 3-1", "such as 2-5,8"},
           {"cpus: two", "such as 2-5,8"},
           {"cpus: [1, 1]", "twice"},
           {"cpus: 1-2, workers: 3", "one core for each"},
           {"cpu: 1, workers: 2", "one core for each"},
           {"cpu: 1, cpus: 2", "only one of"},
           {"cpus: 1, numa_node: 0", "only one of"},
           {"numa_node: 2", "no cores on NUMA node 2"}}) {
    EXPECT_THAT(complaint({keys}), HasSubstr(cause)) << keys;
  }
  EXPECT_THAT(complaint({"cpus: 1-2", "cpu: 2"}), HasSubstr("d0 has a worker on cpu 2 too"));
  EXPECT_THAT(complaint({"cpu: 1", "numa_node: auto"}), HasSubstr("does not say which NUMA node"));
}

}  // namespace
}  // namespace braid::daemon
