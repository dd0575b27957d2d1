// The rdma_cm shim: Debian's programs on it, and its calls.

#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <rdma/rdma_verbs.h>
#include <sys/wait.h>

#include <csignal>

#include "drivers/os/system.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

bool is_listening(const Lab& lab, int node) { return !lab.device(node).at("cm_listeners").empty(); }

struct CmProgram {
  const char* name;
  const char* both;
  const char* server;
  const char* client;  // The server's address follows.
  const char* success;
};

class CmProgramTest : public testing::TestWithParam<std::tuple<CmProgram, int>> {};

TEST_P(CmProgramTest, RunsToItsEnd) {
  const auto [program, loss] = GetParam();
  const Lab& lab = Lab::shared();
  lab.set({"--loss", std::to_string(loss), "--reorder", std::to_string(5 * loss)});
  const auto words = [](const char* text) -> Command {
    return absl::StrSplit(text, ' ', absl::SkipEmpty());
  };
  const auto total = [&](const char* name) { return lab.counter(0, name) + lab.counter(1, name); };
  const uint64_t packets = total("rx_data_packets");
  const uint64_t repaired = total("rx_needed_retransmits");

  Program server = lab.start(0, words(program.both) + words(program.server));
  ASSERT_TRUE(eventually([&] { return server.has_ended() || is_listening(lab, 0); }));
  const Result client =
      lab.exec(1, words(program.both) + words(program.client) + Command{lab.address(0)});
  ASSERT_TRUE(succeeded(client)) << server.errors_so_far();
  EXPECT_TRUE(succeeded(server.finish()));
  EXPECT_THAT(client.out, HasSubstr(program.success));
  EXPECT_THAT(client.err + server.errors_so_far(), testing::Not(HasSubstr("braid:")));
  EXPECT_GE(total("rx_data_packets") - packets, 1500);
  if (loss > 0) {
    EXPECT_GT(total("rx_needed_retransmits"), repaired);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Programs, CmProgramTest,
    testing::Combine(
        testing::Values(CmProgram{"rping", "rping -V -C 300", "-s", "-c -v -a", "rdma-ping-299"},
                        CmProgram{"ucmatose", "ucmatose -c 20 -C 50 -m", "", "-s",
                                  "return status 0"},
                        CmProgram{"write_bw", "ib_write_bw -F -R -n 1500", "", "", "1500"},
                        CmProgram{"read_lat", "ib_read_lat -F -R -n 1500", "", "", "1500"}),
        testing::Values(0, 1)),
    [](const auto& each) {
      return std::get<0>(each.param).name + ("_loss" + std::to_string(std::get<1>(each.param)));
    });

TEST(CmPrograms, UdaddyFindsAUdQp) {
  const Lab& lab = Lab::shared();
  Program server = lab.start(0, {"udaddy"});
  ASSERT_TRUE(eventually([&] { return server.has_ended() || is_listening(lab, 0); }));
  EXPECT_TRUE(succeeded(lab.exec(1, {"udaddy", "-s", lab.address(0)})));
  EXPECT_TRUE(succeeded(server.finish()));
}

TEST(CmPrograms, TheBlockingExamplesRun) {
  const Lab& lab = Lab::shared();
  Program server = lab.start(0, {"rdma_server"});
  ASSERT_TRUE(eventually([&] { return server.has_ended() || is_listening(lab, 0); }));
  EXPECT_THAT(lab.exec(1, {"rdma_client", "-s", lab.address(0)}).out, HasSubstr("end 0"));
  EXPECT_THAT(server.finish().out, HasSubstr("end 0"));
}

/// This process, as a client of node 1. The library keeps its first daemon for good.
class CmTest : public testing::Test {
 protected:
  CmTest() {
    setenv("BRAID_SOCKET", lab.socket(1).c_str(), 1);
    channel = rdma_create_event_channel();
    unsetenv("BRAID_SOCKET");
  }

  ~CmTest() override {
    for (rdma_cm_id* id : ids) rdma_destroy_ep(id);
    rdma_destroy_event_channel(channel);
  }

  static sockaddr_in at(const std::string& address, uint16_t port) {
    return {AF_INET, htons(port), {inet_addr(address.c_str())}};
  }

  rdma_cm_id* create() {
    EXPECT_EQ(rdma_create_id(channel, &ids.emplace_back(), this, RDMA_PS_TCP), 0);
    return ids.back();
  }

  int bind(rdma_cm_id* id, sockaddr_in address) {
    return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 ? 0 : errno;
  }

  /// Acknowledges it, and keeps its private data.
  rdma_cm_event next(rdma_cm_event_type expected) {
    rdma_cm_event* event = nullptr;
    if (!await_readable(channel->fd, kPatience) || rdma_get_cm_event(channel, &event) != 0) {
      throw std::runtime_error("no event came");
    }
    const rdma_cm_event copy = *event;
    EXPECT_STREQ(rdma_event_str(copy.event), rdma_event_str(expected));
    const auto* data = static_cast<const char*>(copy.param.conn.private_data);
    private_data = data != nullptr ? data : "";
    if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) ids.push_back(copy.id);
    rdma_ack_cm_event(event);
    return copy;
  }

  static void add_qp(rdma_cm_id* id) {
    ibv_qp_init_attr init{.cap = {4, 4, 1, 1, 64}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    ASSERT_EQ(rdma_create_qp(id, nullptr, &init), 0);
  }

  rdma_cm_id* connect_to(sockaddr_in peer, int limit_ms = 30'000) {
    rdma_cm_id* id = create();
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), limit_ms), 0);
    next(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, limit_ms), 0);
    next(RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    rdma_conn_param wishes{"hello", 6, 2, 5, 0, 7, 7};
    EXPECT_EQ(rdma_connect(id, &wishes), 0);
    return id;
  }

  sockaddr_in listen() {
    rdma_cm_id* id = create();
    EXPECT_EQ(rdma_listen(id, 4), 0);
    return at(lab.address(1), ntohs(rdma_get_src_port(id)));
  }

  Lab& lab = Lab::shared();
  rdma_event_channel* channel;
  std::vector<rdma_cm_id*> ids;
  std::string private_data;
};

TEST_F(CmTest, PrivateDataAndDepthsCrossAndDisconnectingFlushes) {
  lab.set({"--loss=30", "--reorder=20", "--duplicate=20"});
  rdma_cm_id* active = connect_to(listen());
  const rdma_cm_event request = next(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.listen_id, ids[0]);
  EXPECT_EQ(request.id->context, this);
  EXPECT_EQ(private_data, "hello");
  EXPECT_EQ(request.param.conn.responder_resources, 5);
  EXPECT_EQ(rdma_get_dst_port(request.id), rdma_get_src_port(active));

  add_qp(request.id);
  ASSERT_EQ(rdma_post_recvv(request.id, nullptr, nullptr, 0), 0);
  const std::string longest(195, 'x');
  rdma_conn_param answer{longest.c_str(), 197, 5, 2};
  EXPECT_EQ(rdma_accept(request.id, &answer), -1);
  answer.private_data_len = 196;
  ASSERT_EQ(rdma_accept(request.id, &answer), 0);
  EXPECT_EQ(next(RDMA_CM_EVENT_ESTABLISHED).id, active);
  EXPECT_EQ(private_data, longest);
  EXPECT_EQ(next(RDMA_CM_EVENT_ESTABLISHED).id, request.id);

  ASSERT_EQ(rdma_disconnect(request.id), 0);
  EXPECT_EQ(RcQp::next_completion(request.id->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).id, active);
  EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).id, request.id);
}

TEST_F(CmTest, APeerThatMayRunOutOfRnrRetriesIsAskedToWaitAsLongAsOnLinux) {
  const auto rnr_timer_of = [](rdma_cm_id* id) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr init{};
    EXPECT_EQ(ibv_query_qp(id->qp, &attributes, IBV_QP_MIN_RNR_TIMER, &init), 0);
    return attributes.min_rnr_timer;
  };
  rdma_cm_id* active = connect_to(listen());
  rdma_cm_id* passive = next(RDMA_CM_EVENT_CONNECT_REQUEST).id;
  ibv_qp_attr before_answer{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  ASSERT_EQ(rdma_init_qp_attr(passive, &before_answer, &mask), 0);
  EXPECT_EQ(before_answer.min_rnr_timer, 0);

  add_qp(passive);
  rdma_conn_param answer{.rnr_retry_count = 6};
  ASSERT_EQ(rdma_accept(passive, &answer), 0);
  for (int end = 0; end < 2; ++end) next(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(rnr_timer_of(passive), 0);
  EXPECT_EQ(rnr_timer_of(active), 12);  // It asked its peer to retry for ever.
}

TEST_F(CmTest, AServerMayTakeMoreRequestsThanItsBacklogBeforeItAnswersAny) {
  constexpr int kRequests = 20;
  const sockaddr_in server = listen();
  for (int each = 0; each < kRequests; ++each) {
    connect_to(server);
    next(RDMA_CM_EVENT_CONNECT_REQUEST);
  }
}

// In a child, since a process explains each cause only once.
TEST_F(CmTest, EachRefusalNamesItsCause) {
  fflush(stdout);
  if (const pid_t child = fork(); child != 0) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    return;
  }
  setenv("BRAID_SOCKET", lab.socket(1).c_str(), 1);
  channel = rdma_create_event_channel();
  const auto expect_refusal = [](const auto& call, int error, const std::string& words) {
    testing::internal::CaptureStderr();
    const int outcome = call() == -1 ? errno : 0;
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::MatchesRegex("braid: [^\n]*" + words + "[^\n]*\n"));
    EXPECT_EQ(outcome, error) << words;
  };
  rdma_cm_id* id = create();
  sockaddr_in foreign = at(lab.address(0), 0);
  sockaddr_in taken = listen();
  sockaddr local{AF_UNIX};
  uint8_t timeout = 32;
  rdma_conn_param wordy{.private_data = &foreign, .private_data_len = 57};
  rdma_conn_param plain{};
  ibv_qp_init_attr init{};

  expect_refusal([&] { return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&foreign)); },
                 EADDRNOTAVAIL, "has " + lab.address(0) + ".*such as " + lab.address(1));
  expect_refusal([&] { return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&taken)); },
                 EADDRINUSE, "has port " + std::to_string(ntohs(taken.sin_port)));
  expect_refusal([&] { return rdma_bind_addr(id, &local); }, EAFNOSUPPORT, "use AF_INET");
  expect_refusal([&] { return rdma_resolve_route(id, 1); }, EINVAL,
                 "after RDMA_CM_EVENT_ADDR_RESOLVED");
  expect_refusal([&] { return rdma_create_qp(id, nullptr, &init); }, EINVAL, "no device yet");
  expect_refusal([&] { return rdma_connect(id, &wordy); }, EINVAL, "57.*at most 56 bytes");
  expect_refusal([&] { return rdma_connect(id, &plain); }, EINVAL, "call rdma_resolve_addr");
  expect_refusal([&] { return rdma_accept(id, &plain); }, EINVAL, "has no request");
  expect_refusal([&] { return rdma_disconnect(id); }, EINVAL, "no RC connection");
  expect_refusal(
      [&] { return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1); },
      EINVAL, "at most 31");
  expect_refusal([&] { return rdma_join_multicast(id, &local, nullptr); }, EOPNOTSUPP,
                 "does not offer rdma_join_multicast");
  fflush(stdout);
  _exit(HasFailure() ? 1 : 0);
}

TEST(CmPrograms, AConnectionThatCannotBeMadeSaysWhy) {
  const Lab& lab = Lab::shared();
  EXPECT_THAT(lab.exec(1, {"rping", "-c", "-a", lab.address(0), "-p", "9"}).err,
              HasSubstr("braid: rdma_cm: nothing listens"));
  EXPECT_THAT(lab.exec(1, {"rping", "-c", "-a", "127.255.255.1"}).err,
              HasSubstr("braid: rdma_cm: no Braid device has a route"));
}

TEST_F(CmTest, ARejectionSaysWhoRefused) {
  connect_to(listen());
  ASSERT_EQ(rdma_reject(next(RDMA_CM_EVENT_CONNECT_REQUEST).id, "busy", 5), 0);
  EXPECT_EQ(next(RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_EQ(private_data, "busy");
  connect_to(at(lab.address(0), 9));
  EXPECT_EQ(next(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(CmTest, ASilentPeerTimesOutAndAForeignOneDoesNotResolve) {
  lab.set({"--node=0", "--loss=100"});
  connect_to(at(lab.address(0), 9), 1);
  EXPECT_EQ(next(RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
  sockaddr_in foreign = at("127.255.255.1", 9);
  ASSERT_EQ(rdma_resolve_addr(create(), nullptr, reinterpret_cast<sockaddr*>(&foreign), 1), 0);
  EXPECT_EQ(next(RDMA_CM_EVENT_ADDR_ERROR).status, -ENETUNREACH);
}

TEST_F(CmTest, AKilledPeerDisconnects) {
  Program server = lab.start(0, {"rping", "-s", "-p", "7001"});
  ASSERT_TRUE(eventually([&] { return is_listening(lab, 0); }));
  connect_to(at(lab.address(0), 7001));
  next(RDMA_CM_EVENT_ESTABLISHED);
  server.process().signal(SIGKILL);
  next(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(CmTest, AWaitingThreadCanBeCancelledOrInterrupted) {
  const auto serve = [](void* events) -> void* {
    for (rdma_cm_event* event = nullptr;
         rdma_get_cm_event(static_cast<rdma_event_channel*>(events), &event) == 0;) {
      rdma_ack_cm_event(event);
    }
    return errno == EINTR ? events : nullptr;
  };
  sockaddr_in peer = at(lab.address(0), 9);
  pthread_t thread{};
  for (int round = 0; round < 50; ++round) {
    ASSERT_EQ(pthread_create(&thread, nullptr, serve, channel), 0);
    ASSERT_EQ(rdma_resolve_addr(create(), nullptr, reinterpret_cast<sockaddr*>(&peer), 1), 0);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
  }

  struct sigaction plain{};
  plain.sa_handler = [](int) {};
  sigaction(SIGUSR1, &plain, nullptr);
  ASSERT_EQ(pthread_create(&thread, nullptr, serve, channel), 0);
  void* outcome = nullptr;
  ASSERT_TRUE(eventually([&] {
    pthread_kill(thread, SIGUSR1);
    return pthread_tryjoin_np(thread, &outcome) == 0;
  }));
  EXPECT_EQ(outcome, channel);
}

TEST_F(CmTest, BindingIsCheckedAndAnEmptyChannelDoesNotBlockWhenAskedNotTo) {
  EXPECT_EQ(bind(create(), at(lab.address(0), 0)), EADDRNOTAVAIL);
  EXPECT_EQ(bind(create(), at(lab.address(1), 7002)), 0);
  EXPECT_STREQ(ids.back()->verbs->device->name, "braid0");
  EXPECT_EQ(bind(create(), at("0.0.0.0", 7002)), EADDRINUSE);
  ASSERT_EQ(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(channel, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

}  // namespace
}  // namespace braid::test
