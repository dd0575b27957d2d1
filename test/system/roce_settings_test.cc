// What programs set and ask as they would on a RoCE NIC.

#include <gmock/gmock.h>

#include "drivers/os/format.h"
#include "test/support/verbs.h"

extern "C" int ibv_query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed);

namespace braid::test {
namespace {

using testing::HasSubstr;

TEST(RoceSettings, EveryGidIndexIsTheOneAddress) {
  for (const char* index : {"1", "3"}) {
    EXPECT_TRUE(
        succeeded(Lab::shared().run_pair({"ibv_rc_pingpong", "-g", index, "-c", "-n", "10"})));
    EXPECT_TRUE(succeeded(Lab::shared().run_pair({"ib_send_bw", "-F", "-x", index, "-n", "10"})));
  }
  const Hca hca(Lab::shared().socket(0));
  ibv_gid gid{};
  EXPECT_NE(ibv_query_gid(hca.context.get(), 1, -1, &gid), 0);
  EXPECT_NE(ibv_query_gid(hca.context.get(), 1, 256, &gid), 0);
}

TEST(RoceSettings, ARetryCountAboveSevenAndATimeoutAboveThirtyOneAreTaken) {
  for (const LinkOptions& options : {LinkOptions{.retry_count = 13}, {.timeout = 255}}) {
    TwoNodes nodes;
    connect(nodes.a, nodes.b, options);
    ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.whole(), nodes.memory_b.whole()), 0);
    EXPECT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  }
}

TEST(RoceSettings, AQpGetsItsTrafficClassIfThatIsAllowedAndIsToldIfNot) {
  for (const auto& [traffic_class, dscp] :
       {std::pair<uint8_t, int>{0, 24}, {106, 26}, {160, 40}, {184, 24}}) {
    TwoNodes nodes;
    testing::internal::CaptureStderr();
    connect(nodes.a, nodes.b, {.traffic_class = traffic_class});
    EXPECT_EQ(testing::internal::GetCapturedStderr().find("NCCL_IB_TC") != std::string::npos,
              traffic_class == 184);
    EXPECT_EQ(nodes.lab.device(0).at("clients").at(0).at("qps").at(0).at("dscp"), dscp);
  }
}

TEST(RoceSettings, TheSpeedIsTheLesserOfTheLinksInUseAndTheWorkers) {
  const auto gbps = [](const Hca& hca) {
    uint64_t speed = 0;
    EXPECT_EQ(ibv_query_port_speed(hca.context.get(), 1, &speed), 0);
    return speed / 10;
  };
  const Lab through_kernel({"--wire=udp", "--workers=2"});
  EXPECT_EQ(gbps(Hca(through_kernel.socket(0))), 10);

  const Lab lab({"--wire=vhost", "--planes=2", "--workers=3"});
  const Hca hca(lab.socket(0));
  EXPECT_EQ(gbps(hca), 150);
  // No width and lane speed multiply to 150.
  EXPECT_THAT(lab.exec(0, {"ibv_devinfo", "-v"}).out,
              testing::ContainsRegex("active_width:\t+12X[^\n]*\n\t+active_speed:\t+10.0 Gbps"));
  ASSERT_TRUE(succeeded(lab.exec(0, {"braid", "drain", "braid0:1"})));
  EXPECT_EQ(gbps(hca), 100);
}

TEST(RoceSettings, AVariableThatRulesOutEveryDeviceIsNamed) {
  for (const auto& [name, fatal, harmless] :
       {std::tuple{"NCCL_IB_HCA", "mlx5_0:1,mlx5_1:1", "^mlx5"},
        {"UCX_NET_DEVICES", "mlx5_0:1", "eth0,braid0:1"},
        {"NCCL_IB_PKEY", "0x2", "0"}}) {
    const auto errors = [variable = name](const char* value) {
      return Lab::shared().exec(0, {"env", format("{}={}", variable, value), "ibv_devices"}).err;
    };
    EXPECT_THAT(errors(fatal), HasSubstr(format("braid: {} ", name)));
    EXPECT_THAT(errors(harmless), testing::Not(HasSubstr(name)));
  }
}

TEST(RoceSettings, AProtocolListThatTurnsOnLl128GetsAWarning) {
  for (const auto& [protocols, warns] : {std::pair{"ll,ll128", true},
                                         {"^LL", true},
                                         {"^LL128;allreduce:LL128", true},
                                         {"^LL128", false},
                                         {"LL,Simple", false},
                                         {"allreduce:Simple", false}}) {
    const Result result =
        Lab::shared().exec(0, {"env", format("NCCL_PROTO={}", protocols), "ibv_devices"});
    EXPECT_EQ(result.err.find("NCCL_PROTO turns on LL128") != std::string::npos, warns)
        << protocols;
  }
}

}  // namespace
}  // namespace braid::test
