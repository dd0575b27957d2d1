// NCCL's own InfiniBand transport on a lab, with the settings that jobs really have.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <thread>

#include "drivers/os/system.h"
#include "test/collectives/traffic.h"
#include "test/support/sanitized.h"

namespace braid::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kNewest = "2.32.3.1";

class Nccl : public testing::Test {
 protected:
  /// Skips the test unless that release has been fetched.
  void use(const std::string& release) {
    const char* listed = std::getenv("BRAID_TEST_NCCL");
    for (const absl::string_view each : absl::StrSplit(listed != nullptr ? listed : "", '\n')) {
      if (absl::StrContains(each, "/nccl-" + release)) libraries_ = std::string(each) + "/lib";
    }
    if (!libraries_.empty()) return;
    GTEST_SKIP() << "NCCL " << release << " is left out; ask with test/run --nccl"
                 << (release == kNewest ? "" : "=all");
  }

  std::string library() const { return libraries_ + "/libnccl.so.2"; }

  /// `late` are settings that a job script makes after `braid run`.
  Program start(const Lab& lab, int node, const Command& command, Environment settings,
                const Command& late = {}) const {
    settings.insert({{"LD_LIBRARY_PATH", libraries_}, {"NCCL_DEBUG", "INFO"}});
    return lab.start(node, Command{"env"} + late + command, settings);
  }

  Program start_end(const Lab& lab, int node, const TemporaryDirectory& meeting,
                    const Environment& settings, const Command& late = {}) const {
    return start(lab, node,
                 {in_build_tree("test/collectives/nccl_transfers"), node == 0 ? "receive" : "send",
                  library(), meeting / ""},
                 settings, late);
  }

  /// Has node 1 send single, empty and grouped messages over every device. Returns all the output.
  std::string transfer(const Lab& lab, int devices, const Environment& settings = {},
                       const Command& late = {}) const {
    const TemporaryDirectory meeting;
    Program receiver = start_end(lab, 0, meeting, settings, late);
    Program sender = start_end(lab, 1, meeting, settings, late);
    const Result received = receiver.finish();
    EXPECT_TRUE(succeeded(received)) << sender.errors_so_far();
    const Result sent = sender.finish();
    EXPECT_TRUE(succeeded(sent));
    for (int device = 0; device < devices; ++device) {
      EXPECT_THAT(received.out,
                  HasSubstr(format("\nbraid{}: 900 messages arrived whole\n", device)));
      EXPECT_THAT(received.out, testing::ContainsRegex(
                                    format("braid{} at /sys[^\n]*, host memory only", device)));
    }
    return received.out + received.err + sent.out + sent.err;
  }

 private:
  std::string libraries_;
};

class EachRelease : public Nccl, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { use(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, EachRelease,
                         testing::Values("2.7.8.1", "2.22.3.1", "2.27.3.1", kNewest));

TEST_P(EachRelease, TransfersOverOneTwoAndEightDevices) {
  for (const int devices : {1, 2, 8}) {
    SCOPED_TRACE(format("{} devices", devices));
    const Lab lab({format("--devices={}", devices)});
    transfer(lab, devices);
    const auto status = nlohmann::json::parse(lab.exec(0, {"braid", "status", "--json"}).out);
    for (const auto& device : status.at("devices")) {
      EXPECT_GE(device.at("counters").at("rx_payload_bytes"), 60 << 20);
    }
  }
}

TEST_P(EachRelease, RunsWithTheSettingsOfARoceCluster) {
  const Lab lab({"--devices=2", "--workers=2"});
  for (const char* index : {"NCCL_IB_GID_INDEX=1", "NCCL_IB_GID_INDEX=3"}) {
    const std::string output = transfer(
        lab, 2, {},
        {index, "NCCL_IB_RETRY_CNT=13", "NCCL_IB_TIMEOUT=23", "NCCL_IB_TC=106", "NCCL_IB_SL=5",
         "NCCL_NET_GDR_LEVEL=PIX", "NCCL_IB_MERGE_NICS=1", "NCCL_IB_HCA=^mlx5_bond"});
    EXPECT_THAT(output, Not(HasSubstr("braid: ")));
  }
}

class Newest : public Nccl {
 protected:
  void SetUp() override { use(kNewest); }
};

TEST_F(Newest, TransfersArriveWholeInEachModeAndUnderLoss) {
  for (const bool lossy : {false, true}) {
    for (const Environment& options : std::vector<Environment>{
             {},
             {{"NCCL_IB_USE_INLINE", "1"}},
             {{"NCCL_IB_QPS_PER_CONNECTION", "4"}, {"NCCL_IB_SPLIT_DATA_ON_QPS", "1"}},
             {{"NCCL_IB_ADAPTIVE_ROUTING", "1"}}}) {
      SCOPED_TRACE(testing::PrintToString(std::pair(lossy, options)));
      const Lab& lab = Lab::shared();
      const Traffic traffic(lab, 2, lossy);
      Environment settings = options;
      settings["NCCL_DEBUG_SUBSYS"] = "ENV";
      const std::string output = transfer(lab, 1, settings);
      for (const auto& [name, value] : options) {
        EXPECT_THAT(output, HasSubstr(format("{} set by environment to {}", name, *value)));
      }
      traffic.expect_received(0, 60 << 20);
    }
  }
}

TEST_F(Newest, OneConnectionHasAQpOnEveryWorker) {
  for (const uint32_t workers : {3, 6}) {
    const Lab lab({"--wire=udp", format("--workers={}", workers)});
    lab.set({"--loss=100"});  // It stays connected until we have looked.
    std::jthread job([&] { transfer(lab, 1); });
    EXPECT_TRUE(eventually([&] {
      return std::ranges::all_of(std::array{0, 1}, [&](int node) {
        return std::ranges::all_of(lab.device(node).at("workers"),
                                   [](const auto& worker) { return worker.at("qps") == 1; });
      });
    }));
    lab.set({"--loss=0"});
  }
}

TEST_F(Newest, EndsThatDisagreeOnTheirQpsFailAtOnceAndNameTheVariable) {
  for (const int node_with_more : {0, 1}) {
    const TemporaryDirectory meeting;
    const Lab& lab = Lab::shared();
    const Program other =
        start_end(lab, 1 - node_with_more, meeting, {{"NCCL_IB_QPS_PER_CONNECTION", "1"}});
    const Result result =
        start_end(lab, node_with_more, meeting, {{"NCCL_IB_QPS_PER_CONNECTION", "2"}}).finish();
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr("NCCL_IB_QPS_PER_CONNECTION is 2 here"));
  }
}

TEST_F(Newest, FindsNoDeviceExactlyWhenBraidSaysThatTheFilterIsTheCause) {
  for (const char* filter : {"mlx5", "^braid", "=braid", "braid0:2", "^=braid0:1"}) {
    const Result result =
        start_end(Lab::shared(), 0, TemporaryDirectory(), {{"NCCL_IB_HCA", filter}}).finish();
    EXPECT_THAT(result.err, HasSubstr("braid: NCCL_IB_HCA matches no Braid device")) << filter;
    EXPECT_THAT(result.err, HasSubstr("NCCL found no device")) << filter;
  }
  for (const char* filter : {"braid", "mlx5_0:1,braid0:1", "^=braid"}) {
    EXPECT_THAT(transfer(Lab::shared(), 1, {{"NCCL_IB_HCA", filter}}), Not(HasSubstr("braid: ")));
  }
}

TEST_F(Newest, MayUseLlOnlyInBuffersThatTheDaemonMaps) {
  const Lab& lab = Lab::shared();
  const Environment settings{{"NCCL_PROTO", "^LL128"}};
  // Root could hand over any mapping.
  const Command unprivileged =
      geteuid() == 0 ? Command{"setpriv", "--bounding-set", "-all"} : Command{};
  transfer(lab, 1, settings, unprivileged);
  if (kSanitized) return;  // Its runtime has to stay preloaded.

  const TemporaryDirectory meeting;
  const Program sender = start_end(lab, 1, meeting, settings);
  const Result result =
      start_end(lab, 0, meeting, settings, Command{"--unset=LD_PRELOAD"} + unprivileged).finish();
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("braid: NCCL's LL protocol is safe only"));
}

class Topology : public Nccl {
 protected:
  void SetUp() override { use("2.27.3.1"); }

  std::string built_with(const Lab& lab, const Command& late) const {
    write_file(lab.scratch / "empty.xml", R"(<system version="1"><cpu numaid="0"/></system>)");
    Command command{in_build_tree("test/collectives/nccl_topology"), library(),
                    lab.scratch / "empty.xml"};
    for (const char* function : {"GetXmlFromFile", "ProcessNet", "TrimXml", "DumpXmlToFile"}) {
      command.push_back(
          run({"sh", "-c", "nm -C \"$0\" | grep -m 1 \" ncclTopo$1(\" | cut -d ' ' -f 1", library(),
               function})
              .out);
    }
    const Result result =
        start(lab, 0, command, {{"NCCL_DEBUG", "WARN"}, {"NCCL_NET_MERGE_LEVEL", "PIX"}}, late)
            .finish();
    EXPECT_TRUE(succeeded(result));
    return result.out;
  }
};

// NCCL's graph takes only the <net> elements that are directly in a CPU's or a PCI device's <nic>.
TEST_F(Topology, KeepsEightDevicesThatAreNotOnPci) {
  const Lab lab({"--wire=udp", "--devices=8"});
  const std::string topology = built_with(lab, {});
  for (int device = 0; device < 8; ++device) {
    EXPECT_THAT(topology, HasSubstr(format("\n      <net name=\"braid{}\"", device)));
  }
  EXPECT_THAT(built_with(lab, {"--unset=NCCL_NET_MERGE_LEVEL", "--unset=NCCL_IB_MERGE_NICS"}),
              Not(HasSubstr("\n      <net ")));
}

}  // namespace
}  // namespace braid::test
