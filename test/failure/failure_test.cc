// Daemons that die, restart, stall or run short, each on a lab of its own.

#include <arpa/inet.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <rdma/rdma_cma.h>

#include <csignal>
#include <future>
#include <thread>

#include "drivers/os/format.h"
#include "drivers/os/poller.h"
#include "drivers/os/system.h"
#include "test/support/stream.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

/// However late this thread runs, no poll that begins after the deadline may find nothing.
ibv_wc completion_by(ibv_cq* cq, Nanos deadline) {
  for (ibv_wc completion{};;) {
    const bool is_late = monotonic_now() > deadline;
    if (ibv_poll_cq(cq, 1, &completion) == 1) return completion;
    if (is_late) throw std::runtime_error("no completion came in time");
  }
}

MATCHER_P(IsFlushOf, id, "") {
  *result_listener << "request " << arg.wr_id << ": " << ibv_wc_status_str(arg.status);
  return arg.status == IBV_WC_WR_FLUSH_ERR && arg.wr_id == static_cast<uint64_t>(id);
}

template <class T>
int destroy(Handle<T>& object) {
  return object.get_deleter()(object.release());
}

struct OwnLab {
  Lab own_lab{Command{"--wire=udp"}};  // It starts sooner, and the shim cannot tell.
};

class OrphanTest : public testing::Test, OwnLab, public TwoNodes {
 protected:
  OrphanTest() : TwoNodes(own_lab) {}

  int send() { return a.post(IBV_WR_SEND, memory_a.piece(0, 8)); }

  /// Gives `a` a receive CQ with a channel, and connects it.
  void use_channel(ibv_srq* srq = nullptr) {
    ibv_context* context = hca_a.context.get();
    channel.reset(ibv_create_comp_channel(context));
    a.qp.reset();
    a.receive_cq.reset(ibv_create_cq(context, 16, this, channel.get(), 0));
    ibv_qp_init_attr init{nullptr, a.send_cq.get(), a.receive_cq.get(),
                          srq,     RcQp::kCapacity, IBV_QPT_RC};
    a.qp.reset(ibv_create_qp(hca_a.pd.get(), &init));
    connect(a, b);
    ASSERT_EQ(ibv_req_notify_cq(a.receive_cq.get(), 0), 0);
  }

  /// Returns an errno.
  int take_cq_event() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel.get(), &cq, &context) != 0) return errno;
    EXPECT_EQ(context, this);
    ibv_ack_cq_events(cq, 1);
    return ibv_req_notify_cq(cq, 0);
  }

  void TearDown() override {
    a.qp.reset();
    a.receive_cq.reset();
  }

  Handle<ibv_comp_channel> channel{nullptr, ibv_destroy_comp_channel};
};

class SignalTest : public OrphanTest, public testing::WithParamInterface<int> {};

INSTANTIATE_TEST_SUITE_P(Daemon, SignalTest, testing::Values(SIGKILL, SIGTERM),
                         [](const auto& test) { return sigabbrev_np(test.param); });

TEST_P(SignalTest, APollerGetsWhatHadCompletedThenFlushesAndCanCleanUp) {
  connect(a, b);
  for (int id = 0; id < 3; ++id) ASSERT_EQ(a.receive(memory_a.whole()), 0);
  ASSERT_EQ(b.post(IBV_WR_SEND, memory_b.piece(0, 8)), 0);
  ASSERT_EQ(b.next_send().status, IBV_WC_SUCCESS);
  for (int id = 0; id < 256; ++id) ASSERT_EQ(send(), 0);  // The peer has no receive for them.

  lab.end_daemon(0, GetParam());
  const Nanos deadline = monotonic_now() + 1s;
  for (int id = 0; id < 256; ++id) {
    ASSERT_THAT(completion_by(a.send_cq.get(), deadline), IsFlushOf(id));
  }
  EXPECT_EQ(a.next_receive().status, IBV_WC_SUCCESS);
  for (const int id : {1, 2}) EXPECT_THAT(a.next_receive(), IsFlushOf(id));
  EXPECT_EQ(hca_a.next_event().event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(a.state(), IBV_QPS_ERR);

  // The usual way to drain a QP.
  EXPECT_EQ(a.move_to(IBV_QPS_ERR), 0);
  ASSERT_EQ(send(), 0);
  ibv_wc last = a.next_send();
  EXPECT_THAT(last, IsFlushOf(256));
  EXPECT_EQ(last.qp_num, a.qp->qp_num);
  EXPECT_EQ(ibv_poll_cq(a.send_cq.get(), 1, &last), 0);

  ASSERT_EQ(send(), 0);
  EXPECT_EQ(ibv_destroy_cq(a.send_cq.get()), EBUSY);
  EXPECT_EQ(destroy(a.qp), 0);
  EXPECT_EQ(ibv_poll_cq(a.send_cq.get(), 1, &last), 0);
  EXPECT_EQ(destroy(a.send_cq), 0);
  EXPECT_EQ(destroy(a.receive_cq), 0);
  EXPECT_EQ(destroy(memory_a.mr), 0);
  EXPECT_EQ(destroy(hca_a.pd), 0);
  EXPECT_EQ(destroy(hca_a.context), 0);
}

TEST_P(SignalTest, ThreadsThatAreAsleepWakeWithinASecond) {
  use_channel();
  ASSERT_EQ(a.receive(memory_a.whole()), 0);
  std::future<int> completion = std::async(std::launch::async, [&] { return take_cq_event(); });
  std::future<ibv_event_type> fatal = std::async(std::launch::async, [&] {
    ibv_async_event event{};
    ibv_get_async_event(hca_a.context.get(), &event);
    return event.event_type;
  });
  lab.end_daemon(0, GetParam());
  EXPECT_EQ(completion.wait_for(1s), std::future_status::ready);
  EXPECT_EQ(fatal.wait_for(1s), std::future_status::ready);
  EXPECT_EQ(completion.get(), 0);
  EXPECT_EQ(fatal.get(), IBV_EVENT_DEVICE_FATAL);
  EXPECT_THAT(completion_by(a.receive_cq.get(), 0ns), IsFlushOf(0));
}

TEST_F(OrphanTest, AnEventLoopHearsOfEachFlushAndIsOtherwiseLeftAlone) {
  use_channel();
  ASSERT_EQ(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
  Poller loop;
  loop.add(channel->fd);
  ASSERT_EQ(a.receive(memory_a.whole()), 0);
  lab.end_daemon(0);

  for (const int id : {0, 1}) {
    const auto ready = loop.wait(0s);
    ASSERT_EQ(ready.size(), 1);
    EXPECT_TRUE(ready[0].events == EPOLLIN);
    ASSERT_EQ(take_cq_event(), 0);
    EXPECT_THAT(completion_by(a.receive_cq.get(), 0ns), IsFlushOf(id));
    ASSERT_EQ(take_cq_event(), 0);  // It was armed again before it was polled.
    EXPECT_EQ(take_cq_event(), EAGAIN);
    EXPECT_TRUE(loop.wait(0s).empty());
    ASSERT_EQ(a.receive(memory_a.whole()), 0);
  }
  TearDown();
  EXPECT_EQ(destroy(channel), 0);
}

TEST_F(OrphanTest, AUserOfAnSrqIsWokenAndItsPollFails) {
  ibv_srq_init_attr init{.attr = {.max_wr = 4, .max_sge = 1}};
  Handle<ibv_srq> srq(ibv_create_srq(hca_a.pd.get(), &init), ibv_destroy_srq);
  use_channel(srq.get());
  lab.end_daemon(0);
  EXPECT_EQ(take_cq_event(), 0);
  ibv_wc completion{};
  EXPECT_EQ(ibv_poll_cq(a.receive_cq.get(), 1, &completion), -1);
  EXPECT_EQ(hca_a.next_event().event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(hca_a.next_event().event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(destroy(a.qp), 0);
  EXPECT_EQ(destroy(srq), 0);
}

TEST(Orphans, UnchangedProgramsEndByThemselves) {
  const Lab lab({"--wire=udp", "--nodes=1"});
  std::deque<Program> programs;
  for (const Command& each : {Command{"ib_write_bw", "-F", "-D", "1000", "-s", "64", "-t", "1"},
                              Command{"ibv_rc_pingpong", "-g", "0", "-e", "-n", "1000000000"}}) {
    const std::string port = free_port();
    programs.push_back(lab.serve(0, each, port));
    programs.push_back(lab.start(0, each + Command{"-p", port, "127.0.0.1"}));
  }
  programs.push_back(lab.start(0, {"rping", "-s"}));
  ASSERT_TRUE(eventually([&] { return !lab.device(0).at("cm_listeners").empty(); }));
  programs.push_back(lab.start(0, {"rping", "-c", "-a", lab.address(0)}));
  ASSERT_TRUE(eventually([&] {
    const nlohmann::json device = lab.device(0);
    size_t busy = 0;
    for (const nlohmann::json& client : device.at("clients")) {
      for (const auto& qp : client.at("qps")) {
        busy += qp.value("sent_bytes", 0.0) + qp.value("received_bytes", 0.0) > 1e4 ? 1 : 0;
      }
    }
    return busy == programs.size();
  }));

  lab.end_daemon(0);
  std::vector<Result> results;
  for (Program& program : programs) {
    EXPECT_GE(results.emplace_back(program.finish()).status, 0) << results.back();
  }
  EXPECT_THAT(results[1].err, HasSubstr(format("Failed status {}", int{IBV_WC_WR_FLUSH_ERR})));
  for (const int at : {2, 3}) EXPECT_THAT(results[at].err, HasSubstr("Failed status"));
}

TEST(Orphans, RdmaCmReportsTheDevicesRemovalAndLaterFindsTheNewDaemon) {
  const Lab lab({"--wire=udp"});
  sockaddr_in any{.sin_family = AF_INET};
  const auto listen = [&](rdma_event_channel* channel) {
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), 0);
    EXPECT_EQ(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&any)), 0);
    EXPECT_EQ(rdma_listen(id, 1), 0);
    return id;
  };
  setenv("BRAID_SOCKET", lab.socket(1).c_str(), 1);
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* listener = listen(channel);
  rdma_cm_id* blocking = listen(nullptr);
  std::future<int> request = std::async(std::launch::async, [&] {
    rdma_cm_id* requested = nullptr;
    return rdma_get_request(blocking, &requested) == 0 ? 0 : errno;
  });

  lab.end_daemon(1);
  EXPECT_EQ(request.get(), ENODEV);
  rdma_cm_event* event = nullptr;
  ASSERT_TRUE(await_readable(channel->fd, 0s));
  ASSERT_EQ(rdma_get_cm_event(channel, &event), 0);
  EXPECT_EQ(event->event, RDMA_CM_EVENT_DEVICE_REMOVAL);
  EXPECT_EQ(event->id, listener);
  EXPECT_EQ(rdma_ack_cm_event(event), 0);
  EXPECT_EQ(rdma_get_cm_event(channel, &event) == 0 ? 0 : errno, ENODEV);

  ASSERT_TRUE(succeeded(lab.command({"restart", "1"})));
  rdma_cm_id* fresh = listen(nullptr);
  unsetenv("BRAID_SOCKET");
  for (rdma_cm_id* id : {listener, blocking}) EXPECT_EQ(rdma_destroy_id(id), 0);
  rdma_destroy_event_channel(channel);
  EXPECT_EQ(lab.device(1).at("cm_listeners").size(), 1);
  EXPECT_EQ(rdma_destroy_id(fresh), 0);
}

class WireTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (is_vhost() && !BRAID_HAS_DPDK) GTEST_SKIP() << "this build has no DPDK";
  }

  static bool is_vhost() { return std::string_view(GetParam()) == "vhost"; }
};

INSTANTIATE_TEST_SUITE_P(Wires, WireTest, testing::Values("vhost", "udp"),
                         [](const auto& test) { return test.param; });

TEST_P(WireTest, EitherNodeRestartsAndItsLinksComeBack) {
  const Lab lab({"--wire", GetParam(), "--planes=2", "--workers=2"});
  const auto descriptors = [&](int node) {
    return std::distance(std::filesystem::directory_iterator(format("/proc/{}/fd", lab.pid(node))),
                         {});
  };
  for (const int node : {0, 1}) {
    const int other = 1 - node;
    const auto held = descriptors(other);
    {
      const Hca survivor(lab.socket(other));
      const pid_t survivors_daemon = lab.pid(other);
      {
        const Hca doomed(lab.socket(node));
        Traffic traffic(survivor, doomed, 2);
        const std::future<void> killer = std::async(std::launch::async, [&] {
          eventually([&] { return lab.counter(node, "rx_data_packets") > 1000; });
          lab.end_daemon(node);
        });
        EXPECT_THROW(for (;;) traffic.run(1, 100, 256 << 10), std::runtime_error);
        killer.wait();
      }
      if (is_vhost()) {
        EXPECT_EQ(survivor.next_event().event_type, IBV_EVENT_PORT_ERR);
      }
      ASSERT_TRUE(succeeded(lab.command({"restart", std::to_string(node)})));
      if (is_vhost()) {
        EXPECT_EQ(survivor.next_event().event_type, IBV_EVENT_PORT_ACTIVE);
      }
      EXPECT_EQ(lab.pid(other), survivors_daemon);
      EXPECT_TRUE(succeeded(
          lab.exec(other, {"braid", "ping", "--count=1", "--timeout=60s", lab.address(node)})));
      const Hca reborn(lab.socket(node));
      Traffic(survivor, reborn, 2).run(2, 100, 256 << 10);
    }
    EXPECT_TRUE(eventually([&] { return descriptors(other) <= held + 1; }));
    // Each worker's two rings and its burst.
    EXPECT_LE(lab.device(other).at("ports").at(0).at("buffers_in_use"), 2 * (2 * 256 + 64));
  }
}

// A daemon does not count time in which it was kept from running, so on a busy machine the error
// may be late. It must never be early, and must be on time at some attempt.
TEST_P(WireTest, ADeadPeersErrorComesWhenTimeoutAndRetryCountSay) {
  Lab lab({"--wire", GetParam()});
  TwoNodes nodes(lab);
  connect(nodes.a, nodes.b, {.timeout = 14, .retry_count = 2});
  const auto time_to_fail = [&](RcQp& qp, ibv_wr_opcode opcode) {
    const Nanos posted_at = monotonic_now();
    EXPECT_EQ(qp.post(opcode, nodes.memory_a.whole(), nodes.memory_b.whole()), 0);
    EXPECT_EQ(qp.next_send().status, IBV_WC_RETRY_EXC_ERR);
    return monotonic_now() - posted_at;
  };
  const auto limit_of = [](int timeout, int retries) {
    return 4096ns * (retries + 1) * (1 << timeout);
  };
  lab.end_daemon(1);
  EXPECT_GE(time_to_fail(nodes.a, IBV_WR_RDMA_WRITE), limit_of(14, 2));

  for (const auto& each :
       {std::tuple{IBV_WR_RDMA_WRITE, 15, 0}, {IBV_WR_SEND, 13, 7}, {IBV_WR_RDMA_READ, 14, 2}}) {
    const auto [opcode, timeout, retries] = each;
    const Nanos limit = limit_of(timeout, retries);
    const LinkOptions options{.timeout = static_cast<uint8_t>(timeout),
                              .retry_count = static_cast<uint8_t>(retries)};
    Nanos taken = kNever;
    for (const Nanos end = monotonic_now() + kPatience; taken > limit * 11 / 10;) {
      ASSERT_LT(monotonic_now(), end) << "it took " << taken / 1us << " us";
      RcQp qp(nodes.hca_a);
      qp.connect(nodes.hca_b.gid, nodes.b.qp->qp_num, options);
      taken = time_to_fail(qp, opcode);
      ASSERT_GE(taken, limit);
    }
    RecordProperty(format("us_for_{}_us", limit / 1us), taken / 1us);
  }
}

/// Keeps checked traffic going from before `trouble` begins until after it ends.
void carry_traffic_through(const Lab& lab, size_t pairs, const std::function<void()>& trouble) {
  const Hca a(lab.socket(0));
  const Hca b(lab.socket(1));
  Traffic traffic(a, b, pairs, {.mtu = IBV_MTU_1024});
  std::future<void> troubling = std::async(std::launch::async, [&] {
    eventually([&] { return lab.counter(0, "rx_data_packets") > 0; });
    trouble();
  });
  for (uint64_t seed = 0; troubling.wait_for(0s) != std::future_status::ready; ++seed) {
    traffic.run(seed, 100, 256 << 10);
  }
  troubling.get();
  traffic.run(0, 10, 4096);
}

void stop_while(pid_t daemon, const std::function<void()>& wait) {
  ASSERT_EQ(kill(daemon, SIGSTOP), 0);
  wait();
  ASSERT_EQ(kill(daemon, SIGCONT), 0);
}

TEST_P(WireTest, ADaemonThatIsStoppedFor200MsLosesNothing) {
  const Lab lab({"--wire", GetParam()});
  carry_traffic_through(lab, 2, [&] {
    for (const int node : {0, 1})
      stop_while(lab.pid(node), [] { std::this_thread::sleep_for(200ms); });
  });
}

// Its programs must not take a silent daemon for a dead one.
TEST_F(OrphanTest, ADaemonThatIsStoppedForLongerIsNotGivenUp) {
  connect(a, b);
  ASSERT_EQ(b.receive(memory_b.whole()), 0);
  ASSERT_EQ(a.receive(memory_a.whole()), 0);
  stop_while(lab.pid(0), [&] {
    EXPECT_THROW(completion_by(a.receive_cq.get(), monotonic_now() + 500ms), std::runtime_error);
  });
  ASSERT_EQ(send(), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
}

// The routed lab's tests also take the carrier away.
TEST(Trouble, ALinkThatFlapsInSilenceLosesNothing) {
  const Lab lab({"--wire=udp"});
  carry_traffic_through(lab, 2, [&] {
    for (int flap = 0; flap < 6; ++flap) {
      const int node = flap % 2;
      for (const auto& state :
           {std::pair{"--loss=100", "injected_losses"}, {"--loss=0", "rx_data_packets"}}) {
        lab.set({"--node", std::to_string(node), state.first});
        const uint64_t before = lab.counter(node, state.second);
        ASSERT_TRUE(eventually([&] { return lab.counter(node, state.second) > before; }));
      }
    }
  });
}

class RingTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!BRAID_HAS_DPDK) GTEST_SKIP() << "this build has no DPDK";
  }
};

TEST_F(RingTest, AFullTransmitRingLosesNothing) {
  const Lab lab;
  carry_traffic_through(lab, 8, [&] {
    for (const int node : {0, 1}) {
      // Until it happens at a moment when the sender has more than a ring to send.
      const pid_t receiver = lab.pid(1 - node);
      EXPECT_TRUE(eventually([&] {
        std::this_thread::sleep_for(20ms);
        stop_while(receiver, [] { std::this_thread::sleep_for(100ms); });
        return lab.counter(node, "tx_stalled") > 0;
      }));
    }
  });
}

TEST_F(RingTest, EmptyPacketPoolsLoseNothing) {
  const Lab lab({"--workers=1"});
  const char* asan_options = std::getenv("ASAN_OPTIONS");
  const Environment starved{{"BRAID_LAB", lab.scratch / "lab"},
                            {"LD_PRELOAD", BRAID_SMALL_POOLS},
                            {"ASAN_OPTIONS", format("{}:verify_asan_link_order=0",
                                                    asan_options != nullptr ? asan_options : "")}};
  for (const char* node : {"0", "1"}) {
    ASSERT_TRUE(succeeded(run({built("braid"), "lab", "restart", node}, starved)));
  }
  lab.set({"--delay=5ms"});  // Packets keep their buffers while they wait.
  carry_traffic_through(lab, 8, [&] {
    for (const int node : {0, 1}) {
      EXPECT_TRUE(eventually([&] { return lab.counter(node, "tx_no_buffers") > 100; })) << node;
    }
    lab.set({"--delay=0"});
  });
}

}  // namespace
}  // namespace braid::test
