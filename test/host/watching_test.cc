// Status, top, the log and the metrics.

#include <absl/strings/match.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <csignal>
#include <regex>

#include "test/host/two_devices.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

class Watching : public TwoDevices {
 protected:
  Result scrape(const std::string& host = "127.0.0.1") const {
    return run({"curl", "--silent", "--fail", "--noproxy", "*",
                format("http://{}:{}/metrics", host, port)});
  }

  const std::string port = free_port();
};

/// A QP that is connected to itself.
struct Loop {
  explicit Loop(const std::string& socket) : hca(socket) { qp.connect(hca.gid, qp.qp->qp_num); }

  void write() {
    qp.post(IBV_WR_RDMA_WRITE, from.whole(), to.whole());
    EXPECT_EQ(qp.next_send().status, IBV_WC_SUCCESS);
  }

  Hca hca;
  Memory from{hca, 1 << 20};
  Memory to{hca, 1 << 20};
  RcQp qp{hca};
};

TEST_F(Watching, StatusShowsRatesAndLoadWithTheBusiestFirst) {
  start();
  Loop idle(socket), busy(socket);
  idle.write();
  busy.write();
  const std::string quiet = braid({"status", "--interval", "10ms"}).out;
  EXPECT_THAT(quiet, Not(ContainsRegex("[tr]x [0-9.]*[1-9]")));

  // On a busy machine this thread may not run within one interval.
  std::string view;
  const std::regex moving(format(
      R"(worker 0  busy (?!0\.0%)[^]*?port braid0:0 .* tx (?!0\.00)[^]*?QP {:#08x} .* tx (?!0\.00)[^]*?)"
      R"(rtt +packets/s +delivered +marked +resent[^]*QP {:#08x} .* tx 0\.00)",
      busy.qp.qp->qp_num, idle.qp.qp->qp_num));
  EXPECT_TRUE(eventually([&] {
    Program top = start_braid({"top", "--flows", "--count", "1", "--interval", "100ms"});
    while (!top.has_ended()) busy.write();
    view = top.finish().out;
    return std::regex_search(view, moving);
  })) << view;
}

TEST_F(Watching, TopFitsItsTerminalTakesKeysAndRestoresIt) {
  start();
  Loop loop(socket);
  loop.write();
  const Fd terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  const std::string name = ptsname(terminal.get());
  const Fd other_end(open(name.c_str(), O_RDWR | O_NOCTTY | O_CLOEXEC));
  const winsize size{10, 100};
  ioctl(terminal.get(), TIOCSWINSZ, &size);
  Program top({"sh", "-c", format("exec {0} top --interval 60s <{1} >{1}", built("braid"), name)},
              {{"BRAID_SOCKET", socket}});
  std::string shown;
  const auto shows = [&](const char* text) {
    const Nanos deadline = monotonic_now() + kPatience;  // Each new view would restart a timeout.
    for (std::array<char, 4096> piece; !absl::StrContains(shown, text);) {
      if (!await_readable(terminal.get(), std::max(deadline - monotonic_now(), 0ns))) return false;
      shown.append(piece.data(), read(terminal.get(), piece.data(), piece.size()));
    }
    return true;
  };
  ASSERT_TRUE(shows("q quit"));
  EXPECT_EQ(std::ranges::count(shown, '\n'), size.ws_row - 1);
  EXPECT_THAT(shown, Not(HasSubstr("fwnd")));
  write_all(terminal.get(), "f");
  EXPECT_TRUE(shows("fwnd"));
  write_all(terminal.get(), "q");
  EXPECT_TRUE(shows("\033[?1049l"));
  EXPECT_TRUE(succeeded(top.finish()));
  termios after{};
  tcgetattr(other_end.get(), &after);
  EXPECT_NE(after.c_lflag & ECHO, 0);
}

TEST_F(Watching, AFailedQpIsLoggedWithItsProgramPeerAndCause) {
  start();
  const Hca hca(socket);
  const Memory memory(hca, 64);
  RcQp qp(hca);
  ibv_gid nobody = hca.gid;
  nobody.raw[15] += 2;
  qp.connect(nobody, 0x1234, {.timeout = 10, .retry_count = 0});
  qp.post(IBV_WR_RDMA_WRITE, memory.whole(), memory.whole());
  EXPECT_EQ(qp.next_send().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(
      comes_to_log(format("host_test (pid {}) on braid0: QP {:#x}, to QP 0x1234 at {}, failed: the "
                          "peer never answered",
                          getpid(), qp.qp->qp_num, address(2))));
}

TEST_F(Watching, PromtoolAcceptsTheMetricsAndTheyMatchTheStatus) {
  if (run({"sh", "-c", "command -v promtool"}).status != 0)
    GTEST_SKIP() << "promtool is not installed";
  start(format("metrics: {{port: {}}}", port));
  Loop loop(socket);
  loop.write();
  std::string text;
  ASSERT_TRUE(eventually([&] {
    text = scrape().out;
    return absl::StrContains(text, "\nbraid_rx_payload_bytes_total{device=\"braid0\"} 1048576\n");
  })) << text;
  EXPECT_THAT(text, HasSubstr("\nbraid_rx_payload_bytes_total{device=\"braid1\"} 0\n"));
  EXPECT_THAT(text, HasSubstr("\nbraid_qps{device=\"braid0\"} 1\n"));
  EXPECT_THAT(text, HasSubstr("\nbraid_port_up{device=\"braid1\",plane=\"0\"} 1\n"));
  EXPECT_THAT(text, ContainsRegex("\nbraid_rtt_seconds_count.device=.braid0.. [1-9]"));
  EXPECT_THAT(text, HasSubstr("\nbraid_worker_busy_seconds_total{device=\"braid0\",worker=\"0\"}"));
  write_file(directory / "metrics", text);
  EXPECT_TRUE(succeeded(run({"sh", "-c", "promtool check metrics <" + directory / "metrics"})));
}

TEST_F(Watching, MetricsAreOffByDefaultOnLoopbackWhenOnAndMoveOnReload) {
  start();
  const std::string listening =
      run({"ss", "--no-header", "--listening", "--tcp", "--processes"}).out;
  EXPECT_THAT(listening, Not(HasSubstr(format("pid={},", daemon->process().pid()))));
  configure(format("metrics: {{port: {}}}", port));
  ASSERT_TRUE(succeeded(braid({"reload"})));
  EXPECT_TRUE(succeeded(scrape()));
  EXPECT_FALSE(succeeded(scrape(address(0))));

  configure(format("metrics: {{port: {}, address: 192.0.2.1}}", port));
  EXPECT_THAT(braid({"reload"}).err,
              HasSubstr("nothing was reloaded: cannot serve metrics at 192.0.2.1"));
  EXPECT_TRUE(succeeded(scrape()));
  configure(format("metrics: {{port: {}, address: {}}}", port, address(0)));
  ASSERT_TRUE(succeeded(braid({"reload"})));
  EXPECT_TRUE(succeeded(scrape(address(0))));
}

}  // namespace
}  // namespace braid::test
