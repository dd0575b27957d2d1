// A call from the wrong thread ends the process.

#include <gmock/gmock.h>

#include "drivers/control/device.h"
#include "drivers/control/handle_table.h"
#include "perf/null_port.h"

namespace braid::device {
namespace {

constexpr const char* kCaught = "is_current";

class OwnerThreadDeathTest : public testing::Test {
 protected:
  static std::vector<PortQueues> one_port_of_two_queues() {
    std::vector<PortQueues> ports(1);
    while (ports[0].size() < 2) ports[0].push_back(std::make_unique<NullPort>());
    return ports;
  }

  void SetUp() override {
#ifdef NDEBUG
    GTEST_SKIP() << "NDEBUG is set, so the owning thread is not asserted";
#endif
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // A plain fork would leave the workers behind.
  }

  Device device_{{.name = "test",
                  .workers = 2,
                  .planes = {{}},
                  .profiles = {{*builtin_profile("default", kIdealHost)}}},
                 one_port_of_two_queues()};
  Worker& first_ = device_.worker(0);
  Worker& second_ = device_.worker(1);
  const HandleTable<int> table_{"numbers", 1, Account::unlimited()};
};

TEST_F(OwnerThreadDeathTest, OnlyAWorkersOwnThreadMayUseItsEngine) {
  first_.call([&] { EXPECT_EQ(first_.engine().mrs().size(), 0); });
  EXPECT_DEATH(first_.engine(), kCaught);
  EXPECT_DEATH(second_.call([&] { first_.engine(); }), kCaught);
}

TEST_F(OwnerThreadDeathTest, OnlyTheControlThreadMayCallAWorker) {
  EXPECT_DEATH(std::jthread([&] { first_.call([] {}); }).join(), kCaught);
}

TEST_F(OwnerThreadDeathTest, AnotherThreadMayUseControlStateOnlyWhileItActsForTheControlThread) {
  device_.with_workers_paused([&] { EXPECT_EQ(table_.find(1), nullptr); });
  const OwnerThread control;
  const auto use_afterwards = [&] {
    control.act_for([] {});
    table_.find(1);
  };
  EXPECT_DEATH(std::jthread(use_afterwards).join(), kCaught);
}

}  // namespace
}  // namespace braid::device
