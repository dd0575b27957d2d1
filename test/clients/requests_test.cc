// Clients that write their own rings, name what is not theirs, or take away memory that is in use.

#include <fcntl.h>
#include <sys/mman.h>

#include <random>
#include <set>

#include "drivers/channel/cm_protocol.h"
#include "drivers/os/error.h"
#include "test/clients/fixture.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

using channel::SendWqe;
using testing::Each;

constexpr uint8_t kSecret = 0xee;

/// A page to send from and one to write to, both registered, between pages that are not.
struct GuardedPages {
  static constexpr uint32_t kPage = 4096;

  explicit GuardedPages(RawClient& client) : key(client.add_mr(open_part())) {
    std::ranges::fill(open_part(), 0);
  }

  MutableBytes open_part() { return MutableBytes(bytes).subspan(kPage, 2 * kPage); }
  uint64_t address(uint32_t page) const { return reinterpret_cast<uint64_t>(&bytes[page * kPage]); }
  Sge source() const { return {address(1), kPage, key}; }
  SendWqe request(uint8_t opcode = IBV_WR_RDMA_WRITE) const {
    return {.remote_address = address(2),
            .rkey = key,
            .opcode = opcode,
            .flags = SendWqe::kSignaled,
            .count = 1};
  }
  void expect_guards_intact() const {
    EXPECT_THAT(Bytes(bytes).first(kPage), Each(kSecret));
    EXPECT_THAT(Bytes(bytes).last(kPage), Each(kSecret));
  }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(4 * kPage, kSecret);
  uint32_t key;
};

ibv_wc_status status_at(const RawClient::Queue& queue, uint32_t position) {
  const channel::Cqe& entry = queue.completion(position);
  EXPECT_TRUE(eventually([&] { return entry.sequence == position + 1; }));
  return entry.completion.status;
}

channel::AsyncEvent next_event(const RawClient& client) {
  channel::AsyncEvent event{};
  if (!await_readable(client.events.get(), kPatience) ||
      read(client.events.get(), &event, sizeof event) != sizeof event) {
    throw std::runtime_error("no event came");
  }
  return event;
}

TEST_F(Clients, ScribblingOnEveryRingHarmsOnlyTheScribbler) {
  std::mt19937 random(1);
  const auto scribble = [&](void* start, size_t bytes, int times) {
    while (times-- > 0) static_cast<volatile uint8_t*>(start)[random() % bytes] = random();
  };
  RawClient client(lab.socket(0));
  client.open();
  GuardedPages pages(client);
  std::set<ibv_qp_state> outcomes;
  for (int round = 0; round < 300; ++round) {
    const RawClient::Queue queue = client.create_queue();
    client.loop_back(queue);
    // A few bytes leave requests that are nearly right, and many leave nothing right.
    const int times = round % 30 == 0 ? 0 : 1 << round % 10;
    for (int request = 0; request < 8; ++request) {
      client.post(queue, pages.request(request % 2 == 0 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ),
                  pages.source());
      scribble(queue.rings, channel::QueueLayout(queue.qp.capacity).bytes(), times);
      scribble(queue.completions, channel::CqHeader::bytes_for(queue.cq.depth, 1), times);
      scribble(client.header.data(), client.header.size(), times);
      client.ring(queue);
    }
    const uint32_t spare = client.call(channel::CreateCq{64}).handle;
    client.ask(channel::SwapCqRings{queue.cq.handle, spare, UINT32_MAX});
    outcomes.insert(client.call(channel::QueryQp{queue.qp.handle}).qp_state);
    if (round % 20 == 0) {
      ASSERT_TRUE(bystanders_work());
    }
  }
  EXPECT_THAT(outcomes, testing::ElementsAre(IBV_QPS_RTS, IBV_QPS_ERR));
  pages.expect_guards_intact();
}

TEST_F(Clients, AndSoDoesScribblingOnTheStagingRing) {
  std::mt19937 random(1);
  RawClient client(lab.socket(0));
  client.starts_copiers = false;
  client.open();
  GuardedPages pages(client);
  std::set<bool> succeeded;
  for (int round = 0; round < 100; ++round) {
    const RawClient::Queue queue = client.create_queue();
    client.loop_back(queue);
    auto& ring = client.staging.as<channel::StagingHeader>();
    const uint32_t none_made = ring.posted;
    const auto scribble = [&] {
      fill_random(bytes_of(ring.copies), random());
      ring.good_bytes = random() >> random() % 32;
      // Any count that is not just short of `posted` says that all copies have been made.
      ring.finished = round % 3 == 0 ? none_made : round % 3 == 1 ? ring.posted - 1 : random();
      ring.stopped = random() % 2 == 0 ? random() : 0;
      client.ring(queue);
    };
    scribble();  // The worker may otherwise see only what the last round left.
    client.post(queue, pages.request(round % 2 == 0 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ),
                pages.source());
    const Nanos deadline = monotonic_now() + kPatience;
    while (queue.completion(0).sequence == 0 && monotonic_now() < deadline) scribble();
    succeeded.insert(status_at(queue, 0) == IBV_WC_SUCCESS);
    do {
      scribble();
      client.send(channel::DestroyQp{queue.qp.handle});
    } while (client.receive() == channel::kRepeatRequest && monotonic_now() < deadline);
    ASSERT_EQ(client.reply.code, 0);
  }
  EXPECT_THAT(succeeded, testing::ElementsAre(false, true));
}

TEST_F(Clients, ARequestThatChangesWhileItIsReadIsCheckedAsItIsUsed) {
  RawClient client(lab.socket(0));
  client.open();
  GuardedPages pages(client);
  int succeeded = 0;
  int failed = 0;
  for (std::mt19937 random(1); std::min(succeeded, failed) < 100;) {
    ASSERT_LT(succeeded + failed, 20'000) << succeeded << " succeeded";
    const RawClient::Queue queue = client.create_queue();
    client.loop_back(queue);
    auto& entry = *reinterpret_cast<volatile SendWqe*>(queue.send_entry(0));
    auto& sge = *reinterpret_cast<volatile Sge*>(queue.send_entry(0) + sizeof(SendWqe));
    const auto change = [&] {
      const uint32_t wrong = random() % 8;
      sge.address = pages.address(wrong == 0 ? 0 : 1);
      sge.length = GuardedPages::kPage * (wrong == 1 ? 3 : 1);
      entry.count = wrong == 2 ? UINT16_MAX : 1;
      entry.remote_address = pages.address(wrong == 3 ? 3 : 2);
    };
    store(store(queue.send_entry(0), pages.request()), pages.source());
    change();
    queue.header().sends_posted = 1;
    client.ring(queue);
    const Nanos deadline = monotonic_now() + kPatience;
    while (queue.completion(0).sequence == 0 && monotonic_now() < deadline) change();
    ++(status_at(queue, 0) == IBV_WC_SUCCESS ? succeeded : failed);
    ASSERT_EQ(std::ranges::count(pages.open_part(), kSecret), 0);
  }
  pages.expect_guards_intact();
}

TEST_F(Clients, AWqeThatNoShimWouldWriteFailsInItsTurn) {
  RawClient client(lab.socket(0));
  client.open();
  GuardedPages pages(client);
  SendWqe too_many_sges = pages.request();
  too_many_sges.count = 3;
  for (const SendWqe& malformed : {pages.request(IBV_WR_BIND_MW), too_many_sges}) {
    const RawClient::Queue queue = client.create_queue();
    client.loop_back(queue);
    client.post(queue, pages.request(), pages.source());
    client.post(queue, malformed, pages.source());
    EXPECT_EQ(status_at(queue, 0), IBV_WC_SUCCESS);
    EXPECT_EQ(status_at(queue, 1), IBV_WC_LOC_QP_OP_ERR);
  }
}

TEST_F(Clients, ARingThatClaimsMoreThanItHoldsFailsItsQp) {
  RawClient client(lab.socket(0));
  client.open();
  for (const auto posted :
       {&channel::QueueHeader::sends_posted, &channel::QueueHeader::receives_posted}) {
    for (const uint32_t claimed : {17U, UINT32_MAX}) {
      const RawClient::Queue queue = client.create_queue();
      client.loop_back(queue);
      queue.header().*posted = claimed;
      client.ring(queue);
      const channel::AsyncEvent event = next_event(client);
      EXPECT_EQ(event.type, IBV_EVENT_QP_FATAL);
      EXPECT_EQ(event.handle, queue.qp.handle);
    }
  }
}

TEST_F(Clients, AnotherClientsObjectsCannotBeNamed) {
  using Verb = channel::CmCall::Verb;
  RawClient owner(lab.socket(0));
  owner.open();
  GuardedPages owned(owner);
  owner.create_queue();  // Handles count from the same start, so the first are the other's own.
  const RawClient::Queue theirs = owner.create_queue();
  owner.loop_back(theirs);
  const uint32_t domain = owner.call(channel::CreatePd{}).handle;
  const uint32_t srq = owner.call(channel::CreateSrq{domain, 1, 1}).handle;
  const uint32_t events = owner.call(channel::CreateChannel{}).handle;
  const uint32_t cm_events = owner.call(channel::CmCall{Verb::kCreateChannel}).handle;
  const uint32_t id = owner.call(channel::CmCall{Verb::kCreateId, cm_events}).handle;

  RawClient other(lab.socket(0));
  other.open();
  GuardedPages pages(other);
  const RawClient::Queue own = other.create_queue();
  const uint32_t cq = own.cq.handle;
  const ibv_qp_cap capacity{1, 1, 1, 1};
  const std::array unknown_handles{
      other.ask(channel::Deregister{owned.key}),
      other.ask(channel::AddReduceKey{owned.key, BRAID_REDUCE_SUM, BRAID_INT32}),
      other.ask(channel::Register{.pd = other.domain, .replaces = owned.key}),
      other.ask(channel::DestroyQp{theirs.qp.handle}),
      other.ask(channel::QueryQp{theirs.qp.handle}),
      other.ask(channel::ModifyQp{theirs.qp.handle, IBV_QP_STATE, {IBV_QPS_ERR}}),
      other.ask(channel::DestroyCq{theirs.cq.handle}),
      other.ask(channel::SwapCqRings{cq, theirs.cq.handle}),
      other.ask(channel::DestroySrq{srq}),
      other.ask(channel::DestroyPd{domain}),
      other.ask(channel::CreateCq{1, events}),
      other.ask(channel::CreateQp{domain, cq, cq, capacity}),
      other.ask(channel::CreateQp{other.domain, theirs.cq.handle, cq, capacity}),
      other.ask(channel::CreateQp{other.domain, cq, cq, capacity, 0, 0, 0, srq})};
  EXPECT_THAT(unknown_handles, Each(ENOENT));
  const std::array errors{other.ask(channel::CreateQp{other.domain, cq, cq, capacity, 1,
                                                      theirs.qp.qp_number | 1 << 24}),
                          other.ask(channel::CmCall{Verb::kTakeEvent, cm_events}),
                          other.ask(channel::CmCall{Verb::kDestroyId, id})};
  EXPECT_THAT(errors, Each(EINVAL));

  other.loop_back(own);
  other.post(own, pages.request(), owned.source());
  EXPECT_EQ(status_at(own, 0), IBV_WC_LOC_PROT_ERR);
  other.loop_back(own);
  std::ranges::fill(pages.open_part(), 1);
  other.post(own, owned.request(), pages.source());
  EXPECT_NE(status_at(own, 1), IBV_WC_SUCCESS);
  EXPECT_EQ(next_event(other).type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_THAT(owned.open_part(), Each(0));

  owner.post(theirs, owned.request(), owned.source());
  EXPECT_EQ(status_at(theirs, 0), IBV_WC_SUCCESS);
}

TEST_F(Clients, AnOverflowFailsOnlyTheQpsOfThatCq) {
  RawClient client(lab.socket(0));
  client.open();
  GuardedPages pages(client);
  const RawClient::Queue full = client.create_queue({2, 2, 1, 1});
  const RawClient::Queue other = client.create_queue();
  for (const auto& queue : {full, other}) client.loop_back(queue);
  for (uint32_t request = 0; request <= full.cq.depth; ++request) {
    SendWqe entry = pages.request();
    entry.id = request;
    client.post(full, entry, pages.source());
    if (request < full.cq.depth) status_at(full, request);
  }
  ASSERT_TRUE(eventually([&] { return full.header().state == IBV_QPS_ERR; }));
  EXPECT_EQ(full.completion(0).completion.wr_id, 0);
  client.post(other, pages.request(), pages.source());
  EXPECT_EQ(status_at(other, 0), IBV_WC_SUCCESS);
}

TEST_F(Clients, EventsThatAreLeftUnreadWaitAndHoldNobodyUp) {
  constexpr uint32_t kQps = 1200;  // Several times what the kernel's buffer takes.
  RawClient client(lab.socket(0));
  client.open();
  // With a pipe, a blocked splice would keep the daemon from writing.
  EXPECT_EQ(fcntl(client.events.get(), F_GETPIPE_SZ), -1);
  std::vector<uint32_t> failed;
  while (failed.size() < kQps) {
    const RawClient::Queue queue = client.create_queue({1, 1, 1, 1});
    const ibv_qp_attr attributes{.qp_state = IBV_QPS_INIT, .port_num = 1};
    client.call(channel::ModifyQp{
        queue.qp.handle, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        attributes});
    queue.header().receives_posted = 2;
    client.ring(queue);
    failed.push_back(queue.qp.handle);
  }
  ASSERT_TRUE(bystanders_work());
  std::vector<uint32_t> reported;
  while (reported.size() < kQps) reported.push_back(next_event(client).handle);
  std::ranges::sort(reported);
  EXPECT_EQ(reported, failed);
}

enum class Loss { kDeregistered, kQpDestroyed, kUnmapped, kTruncated };

/// What a buffer is for, and whose requests use it.
struct Role {
  const char* name;
  ibv_wr_opcode opcode;
  bool requests;
  bool reduces = false;
};

constexpr auto kRoles = std::to_array<Role>({
    {"the source of writes", IBV_WR_RDMA_WRITE, true},
    {"the target of writes", IBV_WR_RDMA_WRITE, false},
    {"the target of reductions", IBV_WR_RDMA_WRITE, false, true},
    {"the source of reads", IBV_WR_RDMA_READ, false},
    {"the target of reads", IBV_WR_RDMA_READ, true},
    {"the target of sends", IBV_WR_SEND, false},
});

/// On the default wire, where node 0's port sends mapped memory without a copy. Loss makes the
/// senders go back to memory that they have already sent.
class MemoryInUse : public Clients, public testing::WithParamInterface<Loss> {
 protected:
  static constexpr uint32_t kBytes = 64 << 10;
  static constexpr uint8_t kData = 7;

  MemoryInUse() : Clients(Command{}) { lab.set({"--loss=2"}); }

  void lose_under_traffic(const Role& role, bool shared) {
    const Hca hca(lab.socket(0));
    const Hca peer_hca(lab.socket(1));
    const Fd file(memfd_create("buffer", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(file.get(), kBytes), 0);
    const LowPages pages(kBytes, shared ? file.get() : -1);
    const MutableBytes bytes = pages.bytes;
    Handle<ibv_mr> mr(ibv_reg_mr(hca.pd.get(), bytes.data(), kBytes, kFullAccess), ibv_dereg_mr);
    ASSERT_EQ(operators[0].status()["devices"][0]["clients"].back()["mapped_regions"],
              shared ? 1 : 0);
    Memory peer_memory(peer_hca, kBytes);
    std::ranges::fill(bytes, kData);
    std::ranges::fill(peer_memory.bytes, kData);
    RcQp own(hca);
    RcQp peer(peer_hca);
    connect(own, peer);

    const ibv_sge buffer{reinterpret_cast<uint64_t>(bytes.data()), kBytes, mr->lkey};
    ibv_sge exposed = buffer;
    if (role.reduces) {
      ASSERT_EQ(braid_reduce_key(mr.get(), BRAID_REDUCE_SUM, BRAID_INT32, &exposed.lkey), 0);
    }
    RcQp& requester = role.requests ? own : peer;
    const auto post = [&] {
      return role.requests ? own.post(role.opcode, buffer, peer_memory.whole())
                           : peer.post(role.opcode, peer_memory.whole(), exposed);
    };
    constexpr int kRequests = 200;
    for (int each = 0; each <= kRequests; ++each) ASSERT_EQ(own.receive(buffer), 0);
    for (int each = 0; each < kRequests; ++each) ASSERT_EQ(post(), 0);
    ASSERT_EQ(requester.next_send().status, IBV_WC_SUCCESS);

    const Loss loss = GetParam();
    if (loss == Loss::kDeregistered) mr.reset();
    if (loss == Loss::kQpDestroyed) own.qp.reset();
    if (loss == Loss::kUnmapped) munmap(bytes.data(), kBytes);
    if (loss == Loss::kTruncated) checked(ftruncate(file.get(), 0), "ftruncate");
    const bool reused = loss == Loss::kDeregistered || loss == Loss::kQpDestroyed;
    if (reused) std::ranges::fill(bytes, kSecret);

    ASSERT_EQ(requester.qp != nullptr ? post() : 0, 0);
    if (loss != Loss::kQpDestroyed) {
      int left = kRequests;
      while (left > 0 && requester.next_send().status == IBV_WC_SUCCESS) --left;
      EXPECT_GT(left, 0) << "no request failed";
    }
    ASSERT_TRUE(bystanders_work());
    EXPECT_TRUE(!reused || std::ranges::count(bytes, kSecret) == kBytes);
    EXPECT_EQ(std::ranges::count(peer_memory.bytes, kData), kBytes);
  }
};

TEST_P(MemoryInUse, IsLeftAloneAndNoWrongByteReachesThePeer) {
  for (const bool shared : {false, true}) {
    // The daemon's own mapping outlasts the program's, and only a file can be truncated.
    if (GetParam() == (shared ? Loss::kUnmapped : Loss::kTruncated)) continue;
    for (const Role& role : kRoles) {
      SCOPED_TRACE(std::string(role.name) + (shared ? ", shared" : ", private"));
      lose_under_traffic(role, shared);
    }
  }
}

std::string name_of(const testing::TestParamInfo<Loss>& loss) {
  return std::array{"Deregistered", "QpDestroyed", "Unmapped", "Truncated"}.at(loss.index);
}

INSTANTIATE_TEST_SUITE_P(Clients, MemoryInUse,
                         testing::Values(Loss::kDeregistered, Loss::kQpDestroyed, Loss::kUnmapped,
                                         Loss::kTruncated),
                         name_of);

}  // namespace
}  // namespace braid::test
