// `braid sweep -- COMMAND`.

#include <absl/strings/str_replace.h>

#include "perf/sweep/daemon.h"
#include "test/sweep/sweep_test.h"

namespace braid::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

class JobSweep : public SweepTest {
 protected:
  json faults(int node) const { return lab.device(node).at("ports")[0].at("faults"); }

  /// Shell commands that leave a process in a session of its own, which runs `first` and then
  /// waits. They go on when its pid is in a file.
  std::string leave_a_process(const std::string& first = "") const {
    return format(R"((setsid sh -c '{1} echo $$ >{0}.new; mv {0}.new {0}; exec sleep 1000' &)
                     until [ -e {0} ]; do sleep 0.01; done;)",
                  scratch / "pid", first);
  }
  Fd left_process() const { return open_process(std::stoi(read_file(scratch / "pid"))); }

  Lab& lab = Lab::shared();
};

TEST_F(JobSweep, GivesTheJobsTimeAndFigureBesideTheDaemonsCounters) {
  const std::string port = free_port();
  const std::string job = format(R"(ib_write_bw -F -n 100 -p {0} >/dev/null &
                until grep -q ':{1:04X} 0*:0000 0A' /proc/net/tcp*; do sleep 0.01; done
                braid lab exec 1 -- ib_write_bw -F -n 100 -p {0} 127.0.0.1 && wait)",
                                 port, std::stoi(port));
  const Result result = run(sweep({"--wire=udp", "--loss=0,10", "--repeats=1", "--pattern",
                                   "^ *65536 +100 +[0-9.]+ +([0-9.]+)", "--", "sh", "-c", job}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, Not(HasSubstr("no bytes")));
  const json points = saved().at("points");
  ASSERT_EQ(points.size(), 2);
  const std::string log = read_file(scratch / "out/job-output.log");
  for (const json& point : points) {
    EXPECT_GT(point.at("job_seconds"), 0);
    EXPECT_THAT(log, HasSubstr(format(" {:.2f}", point.at("job_figure").get<double>())));
    EXPECT_EQ(point.at("counters").at("rx_payload_bytes"), 100 * 65536);
    expect_loss_as_asked(point);
  }
  const double share =
      100 * points[1].at("job_figure").get<double>() / points[0].at("job_figure").get<double>();
  EXPECT_NEAR(points[1].at("of_lossless_percent"), share, share / 1000);
  EXPECT_GT(points[1].at("needed_retransmits"), 0);
  EXPECT_TRUE(has_plot());
}

TEST_F(JobSweep, AJobThatFailsOrSendsNothingIsAResult) {
  const std::string job = format(R"([ "$0" = '[a,b]' ] || exit 9
      case $(braid status) in
        *'loss 10%'*) printf 'it "broke", \033[2J\377\n'; exit 3 ;;
        *'loss 20%'*) echo no number ;;
        *) {} echo rate=1; printf rate=123456.5 ;;
      esac)",
                                 leave_a_process());
  const Result result = lab.exec(
      0, sweep({"--lab", "--loss=10,20,0", "--pattern=rate=(.*)", "--", "sh", "-c", job, "[a,b]"}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("Braid carried no bytes"));
  EXPECT_THAT(result.out, HasSubstr(R"(exit status was 3, after "it "broke", \x1b[2J)"));
  const std::string csv = read_file(scratch / "out/sweep.csv");
  EXPECT_THAT(csv, HasSubstr(R"(after ""it ""broke"", )"));
  EXPECT_THAT(result.out + result.err + csv + read_file(scratch / "out/job-output.log"),
              Not(HasSubstr("\033")));
  const json points = saved().at("points");
  ASSERT_EQ(points.size(), 3);
  EXPECT_EQ(points[0].at("outcome"), "job failed");
  EXPECT_EQ(points[1].at("outcome"), "no figure");
  EXPECT_EQ(points[2].at("job_figure"), 123456.5);
  EXPECT_EQ(points[2].at("verdict"), "no bytes on Braid");
  EXPECT_FALSE(left_process());
  EXPECT_EQ(faults(0).at("loss"), 0);
}

TEST_F(JobSweep, AJobThatHangsIsTimedOutAndIsAnErrorIfItNeverSucceeds) {
  const Result result =
      lab.exec(0, sweep({"--lab", "--loss=1", "--timeout=20ms", "--", "sleep", "1000"}));
  EXPECT_EQ(result.status, 1) << result;
  EXPECT_EQ(saved().at("points")[0].at("outcome"), "timed out");
}

TEST_F(JobSweep, AUserWhoCannotReachTheLabIsRefused) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can be another user";
  const Result result = lab.exec(0, sweep({"--lab", "--user=nobody", "--", "true"}));
  EXPECT_EQ(result.status, 2) << result;
  EXPECT_THAT(result.err, HasSubstr("nobody cannot reach"));
}

TEST_F(JobSweep, KilledOnTwoHostsItLeavesOnlyTheOperatorsFaultsAndNoProcess) {
  lab.set({"--loss=50"});
  Program server = serve(lab);
  Program program = lab.start(1, sweep({"--peer", address, "--loss=50", "--rate=1G", "--", "sh",
                                        "-c", leave_a_process("trap \"\" TERM;") + "sleep 1000"}));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(scratch / "pid"); }));
  EXPECT_THAT(program.errors_so_far(), HasSubstr("has faults of its own"));
  const Fd left = left_process();
  ASSERT_TRUE(left);
  for (const int node : {0, 1}) EXPECT_EQ(faults(node).at("loss"), 0.75);
  EXPECT_THAT([&] { sweep::LocalDaemon(lab.socket(0), "").hold({}); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("another sweep holds")));
  lab.set({"--delay=7us"});

  program.process().signal(SIGKILL);
  for (const int node : {0, 1}) {
    ASSERT_TRUE(eventually([&] { return faults(node).at("rate_gbps") == 0; }));
    EXPECT_EQ(faults(node).at("loss"), 0.5);
    EXPECT_EQ(faults(node).at("delay_ns"), 7000);
  }
  EXPECT_TRUE(await_readable(left.get(), kPatience));
  EXPECT_THAT(server.finish().err, HasSubstr("broke off"));
}

TEST_F(JobSweep, InterruptedItEndsTheJobBeforeItself) {
  Program program = lab.start(
      0, sweep({"--lab", "--loss=5", "--", "sh", "-c", leave_a_process() + "sleep 1000"}));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(scratch / "pid"); }));
  program.process().signal(SIGINT);
  EXPECT_EQ(program.finish().status, 1);
  EXPECT_FALSE(left_process());
  EXPECT_TRUE(eventually([&] { return faults(1).at("loss") == 0; }));
}

TEST_F(JobSweep, AReloadThatForbidsFaultsRemovesThoseThatAreHeld) {
  const Lab own({"--wire=udp"});
  const auto loss = [&] { return own.device(0).at("ports")[0].at("faults").at("loss"); };
  sweep::LocalDaemon daemon(own.socket(0), "");
  daemon.hold({.loss_percent = 25});
  ASSERT_EQ(loss(), 0.25);
  const std::string file = own.scratch / "lab/node0.yaml";
  write_file(file, absl::StrReplaceAll(read_file(file), {{"allow_faults: true", ""}}));
  ASSERT_TRUE(succeeded(own.exec(0, {"braid", "reload"})));
  EXPECT_EQ(loss(), 0);
  EXPECT_THROW(daemon.hold({}), std::runtime_error);
}

}  // namespace
}  // namespace braid::test
