// Clients that ask for too much, are not let in, or speak another version.

#include <grp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <deque>

#include "drivers/channel/cm_protocol.h"
#include "drivers/os/error.h"
#include "test/clients/fixture.h"
#include "test/host/two_devices.h"

namespace braid::test {
namespace {

using namespace channel;
using Verb = CmCall::Verb;

/// How many times `ask` succeeds before it fails, which must be for want of room.
size_t count_until_refused(const std::function<int()>& ask) {
  size_t count = 0;
  int error = 0;
  while ((error = ask()) == 0) ++count;
  EXPECT_EQ(error, ENOMEM);
  return count;
}

TEST_F(Clients, SizesAndCountsBeyondTheStatedLimitsAreRefused) {
  RawClient client(lab.socket(0));
  client.open();
  const uint32_t cq = client.call(CreateCq{1}).handle;
  const auto qp = [&](ibv_qp_cap capacity) {
    return client.ask(CreateQp{client.domain, cq, cq, capacity});
  };
  for (const uint32_t over : {1U, 1U << 31}) {
    const std::array errors{client.ask(CreateCq{kMaxCqDepth + over}),
                            client.ask(CreateSrq{client.domain, kMaxQueueDepth + over, 1}),
                            client.ask(CreateSrq{client.domain, 1, kMaxSges + over}),
                            qp({.max_send_wr = kMaxQueueDepth + over}),
                            qp({.max_recv_wr = kMaxQueueDepth + over}),
                            qp({.max_send_sge = kMaxSges + over}),
                            qp({.max_recv_sge = kMaxSges + over}),
                            qp({.max_inline_data = kMaxInlineBytes + over}),
                            client.ask(Register{UINT64_MAX, over, 0, client.domain})};
    EXPECT_THAT(errors, testing::Each(EINVAL));
  }
  EXPECT_EQ(count_until_refused([&] { return client.ask(CreateSrq{client.domain, 1, 1}); }),
            kMaxSrqs);
  EXPECT_THAT(client.reason(), HasSubstr("an open device has at most 4096 SRQs; destroy some"));
}

class SmallShares : public Clients {
 protected:
  SmallShares() : Clients({"--wire=udp", "--workers=1"}, "user_share: 1%") {}

  uint64_t of_user(const char* resource, const char* figure) {
    return operators[0].status()["resources"]["user"][resource][figure];
  }

  /// Its refusal names the resource, the user is within its limit, and has room for another client.
  void expect_at_limit(const RawClient& greedy, const char* resource, const char* words) {
    EXPECT_THAT(greedy.reason(), HasSubstr(words));
    EXPECT_GT(of_user(resource, "held"), of_user(resource, "limit") / 4);
    EXPECT_LT(of_user(resource, "held"), of_user(resource, "limit"));
    EXPECT_TRUE(bystanders_work());
  }
};

TEST_F(SmallShares, DeepQueuesAreRefusedBeforeTheyCanTakeTheMemory) {
  RawClient greedy(lab.socket(0));
  greedy.open();
  const uint32_t cq = greedy.call(CreateCq{1}).handle;
  const CreateQp deep{greedy.domain, cq, cq, {4096, 4096, 16, 16}};
  const uint32_t first = greedy.call(deep).handle;
  count_until_refused([&] { return greedy.ask(deep); });
  expect_at_limit(greedy, "memory_bytes", "more bytes of memory in braidd");
  greedy.call(DestroyQp{first});
  EXPECT_EQ(greedy.ask(deep), 0);
}

// It would be 32 messages in the daemon.
TEST_F(SmallShares, AndSoIsARequestInMorePartsThanTheClientCanAfford) {
  RawClient greedy(lab.socket(0));
  greedy.open();
  const uint32_t key = greedy.call(Register{0, kMaxRequestBytes, 0, greedy.domain}).handle;
  const RawClient::Queue queue = greedy.create_queue({4096, 1, 1, 1});
  greedy.loop_back(queue);
  for (const uint32_t depth : {1 << 16, 1 << 10, 1}) {
    count_until_refused([&] { return greedy.ask(CreateCq{depth}); });
  }
  greedy.post(queue, {.opcode = IBV_WR_RDMA_WRITE, .count = 1}, {0, kMaxRequestBytes, key});
  ASSERT_TRUE(eventually([&] { return queue.completion(0).sequence == 1; }));
  EXPECT_EQ(queue.completion(0).completion.status, IBV_WC_LOC_QP_OP_ERR);
  EXPECT_TRUE(eventually([&] { return lab.log(0).find("user_share") != std::string::npos; }));
}

TEST_F(SmallShares, ChannelsAndIdsAreRefused) {
  RawClient greedy(lab.socket(0));
  greedy.greet();
  const uint32_t events = greedy.call(CmCall{Verb::kCreateChannel}).handle;
  count_until_refused([&] { return greedy.ask(CmCall{Verb::kCreateId, events}); });
  expect_at_limit(greedy, "cm_ids", "more rdma_cm ids");
  count_until_refused([&] { return greedy.ask(CmCall{Verb::kCreateChannel}); });
  expect_at_limit(greedy, "descriptors", "more descriptors");
}

TEST_F(SmallShares, MoreConnectionsGiveAUserNoMoreAndLeaveOtherUsersRoom) {
  std::deque<RawClient> greedy;
  count_until_refused([&] { return greedy.emplace_back(lab.socket(0)).greet(); });
  const std::string why = format("user {} asks for", geteuid());
  EXPECT_THAT(greedy.back().reason(), HasSubstr(why));
  EXPECT_THAT(lab.exec(0, {"ibv_devices"}).err, HasSubstr("braid: " + why));
  EXPECT_THAT(lab.exec(0, {"braid", "status"}).err, HasSubstr(why));
  EXPECT_TRUE(eventually([&] { return lab.log(0).find("turned away") != std::string::npos; }));
  if (!can_be_others()) GTEST_SKIP() << "only root can be another user";
  RawClient other(connect_as(lab.socket(0), kOtherUser));
  other.open();
  other.create_queue();
}

TEST_F(Clients, UnreadRepliesEndTheConnectionAndStayChargedToIt) {
  const auto connections = [&]() -> int {
    return operators[0].status()["resources"]["all"]["connections"]["held"];
  };
  const int before = connections();
  RawClient deaf(lab.socket(0));
  deaf.open();
  for (int request = 0; request < 3; ++request) deaf.send(CreateCq{1});
  ASSERT_TRUE(eventually([&] { return operators[0].status()["devices"][0]["client_count"] == 1; }));
  EXPECT_EQ(connections(), before + 1);
  EXPECT_EQ(deaf.receive(), 0);
  EXPECT_TRUE(all_is_freed());
}

/// A connection on loopback whose last close waits for data that `listener` will never take.
Fd lingering_socket(const Fd& listener) {
  sockaddr_in address{};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  checked(getsockname(listener.get(), generic, &size), "getsockname");
  Fd sender(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  checked(::connect(sender.get(), generic, size), "connect");
  const std::vector<char> data(1 << 20);
  while (send(sender.get(), data.data(), data.size(), MSG_DONTWAIT) > 0) continue;
  const linger longer_than_the_test{1, 2 * kPatience / 1s};
  setsockopt(sender.get(), SOL_SOCKET, SO_LINGER, &longer_than_the_test, sizeof(linger));
  return sender;
}

TEST_F(Clients, ADescriptorThatIsSlowToCloseKeepsNobodyWaiting) {
  const Fd listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  checked(bind(listener.get(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback),
          "bind");
  checked(listen(listener.get(), 8), "listen");
  RawClient client(lab.socket(0));
  client.greet();
  {
    const Stopped so_that_its_close_is_the_last(daemons[0]);
    // The last of them is never read, and goes with the socket.
    for (int each = 0; each < 3; ++each)
      client.send(DescribeDevice{}, lingering_socket(listener).get());
  }
  ASSERT_EQ(operators[0].greet(), 0);
  ASSERT_TRUE(await_readable(client.socket.get(), kPatience));
  client.socket = Fd();
  EXPECT_TRUE(all_is_freed());
}

// Everything is posted while the daemon is stopped, the quiet client's request last. The busy one's
// QPs each end with an addition to a counter, so the quiet one's addition shows who was first.
// The memory is mapped, so that the worker alone decides the order.
TEST_F(Clients, ABusyClientCannotStarveAQuietOne) {
  struct Load {
    uint32_t requests;
    uint32_t bytes;  // An empty write needs no packet, so only the worker's time limits those.
  };
  for (const Load load : {Load{kMaxQueueDepth, 0}, Load{16, 256 << 10}}) {
    const SharedMemory counters("counters", getpagesize());
    const SharedMemory bulk("bulk", 256 << 10);
    // The counter, and where each is told its value.
    const auto& words = counters.mapping.as<std::array<uint64_t, 3>>();
    const auto add = [&](RawClient& client, const RawClient::Queue& queue, uint32_t key,
                         int result) {
      client.post(queue,
                  {.remote_address = reinterpret_cast<uint64_t>(words.data()),
                   .operand = 1,
                   .rkey = key,
                   .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                   .flags = SendWqe::kSignaled,
                   .count = 1},
                  {reinterpret_cast<uint64_t>(&words[result]), 8, key});
    };
    RawClient busy(lab.socket(0));
    RawClient quiet(lab.socket(0));
    busy.open();
    quiet.open();
    const uint32_t busy_key = busy.add_mr(counters);
    const uint32_t quiet_key = quiet.add_mr(counters);
    const Sge source{reinterpret_cast<uint64_t>(bulk.mapping.data()), load.bytes,
                     busy.add_mr(bulk)};
    std::vector<RawClient::Queue> queues;
    while (queues.size() < 8)
      busy.loop_back(queues.emplace_back(busy.create_queue({load.requests, 1, 1, 1})));
    const RawClient::Queue own = quiet.create_queue();
    quiet.loop_back(own);
    {
      const Stopped stopped(daemons[0]);
      const SendWqe write{.remote_address = source.address,
                          .rkey = source.key,
                          .opcode = IBV_WR_RDMA_WRITE,
                          .count = 1};
      for (const RawClient::Queue& queue : queues) {
        for (uint32_t at = 0; at + 1 < load.requests; ++at)
          store(store(queue.send_entry(at), write), source);
        queue.header().sends_posted = load.requests - 1;
        add(busy, queue, busy_key, 1);
      }
      add(quiet, own, quiet_key, 2);
    }
    queues.push_back(own);
    for (const RawClient::Queue& queue : queues) {
      ASSERT_TRUE(eventually([&] { return queue.completion(0).sequence == 1; }));
      EXPECT_EQ(queue.completion(0).completion.status, IBV_WC_SUCCESS);
    }
    EXPECT_EQ(words[0], queues.size());
    EXPECT_EQ(words[2], 0) << "with writes of " << load.bytes << " bytes";
  }
}

TEST_F(Clients, NorCanAUserWithManyConnectionsKeepAnotherFromTheDaemon) {
  if (!can_be_others()) GTEST_SKIP() << "only root can be another user";
  constexpr int kConnections = 64;
  std::deque<RawClient> busy;
  while (busy.size() < kConnections) {
    ASSERT_EQ(busy.emplace_back(connect_as(lab.socket(0), kOtherUser)).greet(), 0);
  }
  const auto descriptors = [](const nlohmann::json& status) -> int {
    return status["resources"]["all"]["descriptors"]["held"];
  };
  const int before = descriptors(operators[0].status());
  {
    const Stopped stopped(daemons[0]);
    for (const RawClient& each : busy) each.send(CmCall{Verb::kCreateChannel});
    operators[0].send_command("status");
  }
  EXPECT_LT(descriptors(operators[0].receive_json()) - before, kConnections / 8);
  for (RawClient& each : busy) EXPECT_EQ(each.receive(), 0);
}

using Tenants = TwoDevices;

TEST_F(Tenants, ADeviceWithAGroupIsOnlyForItsMembers) {
  if (!can_be_others()) GTEST_SKIP() << "only root can be another user";
  constexpr gid_t kTenant = 54400;
  const std::string job = directory / "job.sock";
  configure(format("job_sockets: [{{path: {}, devices: [braid0]}}]", job),
            format("group: {},", kTenant));
  daemon.emplace(Command{built("braidd"), "--config", file});
  ASSERT_TRUE(comes_to_log("is ready"));
  chmod((directory / "").c_str(), 0711);
  const auto devices_of = [](RawClient client) { return client.call(Hello{}).device_count; };
  EXPECT_EQ(devices_of(RawClient(socket)), 2);
  EXPECT_EQ(devices_of(RawClient(connect_as(socket, kOtherUser, kTenant))), 2);
  std::vector<gid_t> own_groups(getgroups(0, nullptr));
  checked(getgroups(own_groups.size(), own_groups.data()), "getgroups");
  checked(setgroups(1, &kTenant), "setgroups");
  RawClient member(connect_as(job, kOtherUser, kOtherUser));
  checked(setgroups(own_groups.size(), own_groups.data()), "setgroups");
  member.open();

  RawClient outsider(connect_as(socket, kOtherUser, kOtherUser));
  EXPECT_EQ(outsider.ask(Hello{.devices = {"braid0"}}), ENODEV);
  ASSERT_EQ(outsider.greet(), 0);
  EXPECT_EQ(outsider.ask(OpenDevice{{"braid0"}}), ENODEV);
  EXPECT_THAT(outsider.status().dump(), Not(HasSubstr("braid0")));
  const auto bind = [](RawClient& client, const IpAddress& where) {
    const uint32_t events = client.call(CmCall{Verb::kCreateChannel}).handle;
    const uint32_t id = client.call(CmCall{Verb::kCreateId, events}).handle;
    return client.ask(CmCall{Verb::kBind, id, 0, {where, 7471}});
  };
  EXPECT_EQ(bind(outsider, *IpAddress::parse(address(0))), EADDRNOTAVAIL);
  EXPECT_EQ(bind(outsider, {}), 0);
  EXPECT_EQ(bind(member, {}), 0);
  EXPECT_EQ(bind(member, {}), EADDRINUSE);

  EXPECT_THAT(braid({"run", "--", "ibv_devices"}, job).err,
              HasSubstr("each of braidd's is for a group that this program is not in"));
  configure("", "group: no-such-group,");
  EXPECT_THAT(run({built("braidd"), "--check", "--config", file}).err, HasSubstr("no such group"));
}

/// A request that has only the first four bytes of a body.
template <Type type>
struct Truncated {
  static constexpr Type kType = type;  // NOLINT(bugprone-dynamic-static-initializers)

  uint32_t first_word;
};

struct LongHello : Hello {
  uint32_t more;
};

TEST_F(Clients, ARequestOfTheWrongSizeOrAnUnknownTypeIsRefused) {
  RawClient client(lab.socket(0));
  EXPECT_EQ(client.ask(Truncated<Type::kHello>{kVersion}), EPROTO);
  EXPECT_EQ(client.ask(LongHello{}), EPROTO);
  EXPECT_EQ(client.ask(DescribeDevice{}), EPROTO);

  client.open();
  EXPECT_EQ(client.ask(Truncated<Type::kCreateCq>{16}), EPROTO);
  EXPECT_EQ(client.ask(Truncated<Type{9999}>{}), EOPNOTSUPP);
  client.create_queue();
}

// Releases before version 4 send type 1 with a range of versions, and expect the same.
static_assert(Hello::kType == Type{1} && offsetof(Hello, version) == 0 &&
              offsetof(Hello, version_again) == 4 && Hello{}.version_again == kVersion);

// The test stands between a real shim and a real daemon, and changes the version that the shim
// names.
TEST_F(Clients, AnotherVersionIsRefusedInOneLineThatSaysWhichSideToUpgrade) {
  const std::string path = lab.scratch / "between.sock";
  const sockaddr_un address = address_of(path.c_str());
  const Fd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  checked(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "bind");
  checked(listen(listener.get(), 1), "listen");
  for (const auto& [version, older] : {std::pair(kVersion - 1, "the program's copy of Braid"),
                                       std::pair(kVersion + 1, "braidd")}) {
    Program program({built("braid"), "run", "--", "ibv_devices"}, {{"BRAID_SOCKET", path}});
    RawClient daemon(lab.socket(0));
    ASSERT_EQ(daemon.ask(Truncated<Type::kHello>{version}), EPROTONOSUPPORT);
    ASSERT_EQ(daemon.ask(Hello{version}), EPROTONOSUPPORT);
    ASSERT_TRUE(eventually([&] {
      if (!await_readable(listener.get(), 0s)) return program.has_ended();
      RawClient shim(Fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)));
      shim.receive();
      send_message(shim.socket.get(), daemon.reply.code,
                   Bytes(daemon.reply.body).first(daemon.reply.size));
      return false;
    }));
    EXPECT_THAT(program.finish().err,
                HasSubstr(format("braid: this program speaks version {} of the daemon's "
                                 "channel, and braidd " BRAID_VERSION " speaks {}; upgrade {}\n",
                                 version, kVersion, older)));
  }
}

}  // namespace
}  // namespace braid::test
