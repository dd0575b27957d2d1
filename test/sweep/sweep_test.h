// What the tests of `braid sweep` share.
#pragma once

#include <absl/strings/match.h>
#include <gmock/gmock.h>

#include <cmath>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/lab.h"

namespace braid::test {

class SweepTest : public testing::Test {
 protected:
  // Some tests make a StopSignals, which would leave this program deaf to Ctrl-C.
  void SetUp() override { pthread_sigmask(SIG_SETMASK, nullptr, &blocked_); }
  void TearDown() override { pthread_sigmask(SIG_SETMASK, &blocked_, nullptr); }

  Command sweep(const Command& options) const {
    return Command{built("braid"), "sweep", "--out", scratch / "out"} + options;
  }
  Command brief(const Command& options) const {
    return sweep(Command{"--repeats=1", "--duration=20ms", "--no-tcp", "--rate=0"} + options);
  }
  nlohmann::json saved() const {
    return nlohmann::json::parse(read_file(scratch / "out/sweep.json"));
  }
  bool has_plot(const std::string& name = "out/sweep.png") const {
    return std::filesystem::exists(scratch / name) &&
           read_file(scratch / name).starts_with("\x89PNG");
  }
  static void await_progress(Program& program, const std::string& text) {
    ASSERT_TRUE(eventually(
        [&] { return program.has_ended() || absl::StrContains(program.errors_so_far(), text); }));
    ASSERT_FALSE(program.has_ended()) << program.finish();
  }

  Program serve(const Lab& lab) const {
    return lab.start(0, {"braid", "sweep", "--server", address});
  }

  // Within five standard deviations, which runs of losses widen.
  static void expect_loss_as_asked(const nlohmann::json& point) {
    const double asked = point.at("loss_percent").get<double>() / 100;
    const double arrived = point.at("arrived_packets");
    const double variance = arrived * asked * 2 * point.at("burst").get<double>();
    EXPECT_GT(arrived, 0) << point;
    EXPECT_NEAR(point.at("dropped_packets"), arrived * asked, 5 * std::sqrt(variance)) << point;
  }

  TemporaryDirectory scratch;
  const std::string address = "127.0.0.1:" + free_port();

 private:
  sigset_t blocked_{};
};

}  // namespace braid::test
