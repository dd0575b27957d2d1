#include <random>

#include "test/support/sanitized.h"
#include "test/transport/pair.h"

namespace braid::test {
namespace {

using enum Status;

/// Host b's tags draw from a shared queue. Receive n goes to slot n of `remote`.
class SharedPair : public Pair, private SharedReceiveQueue::Listener {
 public:
  static constexpr uint32_t kSlotBytes = 8 * kMtu;

  explicit SharedPair(Options pair_options = {}, uint64_t pd = FakeHost::kPd)
      : Pair(std::move(pair_options)), shared(b.engine.receive_pool(), pd, *this) {
    join(responder);
  }
  SharedPair(const SharedPair&) = delete;
  SharedPair& operator=(const SharedPair&) = delete;
  ~SharedPair() {
    for (const Endpoint* each : members_) each->qp->reset();
  }

  /// One more connection: its end on a, and its end on b.
  std::pair<Endpoint&, Endpoint&> add_connection() {
    Endpoint& on_a = a.add_qp();
    Endpoint& on_b = b.add_qp();
    connect(on_a, on_b);
    join(on_b);
    return {on_a, on_b};
  }

  void post(uint64_t slot) {
    const Sge into = remote.sge(slot * kSlotBytes, kSlotBytes);
    shared.post({slot, {&into, 1}});
  }
  void post_slots(uint64_t count) {
    for (uint64_t slot = 0; slot < count; ++slot) post(slot);
  }

  SharedReceiveQueue shared;
  int limit_events = 0;
  bool wanted = false;

 private:
  void join(Endpoint& endpoint) {
    endpoint.tag->draw_from(&shared);
    members_.push_back(&endpoint);
  }
  void on_limit_reached() override { ++limit_events; }
  void on_receive_wanted(bool now_wanted) override { wanted = now_wanted; }

  std::vector<Endpoint*> members_;
};

TEST(Srq, ALaterMessageDoesNotTakeTheLastReceive) {
  SharedPair pair;
  pair.post(0);
  const wire::DataPacket first = pair.send_packet(0, 0, 8);
  EXPECT_THAT(statuses(pair.offer({pair.send_packet(1, 1, 8)})), ElementsAre(AckStatus::kBrnr));
  EXPECT_EQ(pair.shared.size(), 1);
  pair.offer({first});
  EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(kSuccess));
}

TEST(Srq, ReceivesOfSkippedMessagesAreKeptFromOtherQps) {
  SharedPair pair;
  auto [other, other_responder] = pair.add_connection();
  pair.post_slots(2);
  const wire::DataPacket first = pair.send_packet(0, 0, 8);
  pair.offer({pair.send_packet(1, 1, 9)});
  other.send(pair.local.sge(0, 8));
  pair.run_for(1ms);
  EXPECT_THAT(other_responder.receives, IsEmpty());

  pair.offer({first});
  EXPECT_THAT(column(pair.responder.receives, &Completion::length), ElementsAre(8, 9));
  EXPECT_THAT(column(pair.responder.receives, &Completion::id), ElementsAre(0, 1));
}

TEST(Srq, ACsnBeyondItsMsnDrawsNothing) {
  SharedPair pair;
  pair.post_slots(10);
  EXPECT_THAT(statuses(pair.offer({pair.send_packet(0, 5, 8)})), ElementsAre(AckStatus::kBrnr));
  EXPECT_EQ(pair.shared.size(), 10);
}

TEST(Srq, EachNewReceiveWakesOneHeldPeerInTurn) {
  SharedPair pair;
  auto [other, other_responder] = pair.add_connection();
  pair.responder.qp->set_brnr_backoff(100ms);
  other_responder.qp->set_brnr_backoff(100ms);
  for (Endpoint* each : {&other, &pair.requester}) {
    each->send(pair.local.sge(0, 8));
    pair.run_for(1ms);
  }

  EXPECT_TRUE(pair.wanted);
  pair.post(0);
  pair.run_for(1ms);
  EXPECT_THAT(other_responder.receives, SizeIs(1));
  EXPECT_EQ(pair.counted_by_b().tx_rnr_cancels, 1);

  EXPECT_TRUE(pair.wanted);
  pair.post(1);
  pair.run_for(1ms);
  EXPECT_THAT(pair.responder.receives, SizeIs(1));
  EXPECT_FALSE(pair.wanted);
}

TEST(Srq, APeerThatGaveUpPinsNoReceive) {
  SharedPair pair({.limits = {.timeout = 10ms, .rnr_retry = 1}});
  pair.requester.send(pair.local.sge(0, 8));
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRnrRetryExceeded));
  pair.post(0);
  pair.run_for(1ms);
  EXPECT_EQ(pair.shared.size(), 1);
}

TEST(Srq, TheLimitIsReportedOnceOnFallingBelowIt) {
  SharedPair pair;
  pair.post_slots(4);
  pair.shared.limit = 3;
  for (uint16_t n = 0; n < 4; ++n) {
    pair.offer({pair.send_packet(n, n, 8)});
    EXPECT_EQ(pair.limit_events, n == 0 ? 0 : 1);
  }
  EXPECT_EQ(pair.shared.limit, 0);
}

TEST(Srq, AFailedQpFlushesOnlyWhatMessagesTouched) {
  SharedPair pair;
  pair.post_slots(5);
  pair.offer({pair.send_packet(2, 2, 8)});
  EXPECT_EQ(pair.shared.size(), 2);
  pair.responder.tag->fail_soon({});
  pair.b.engine.settle();
  EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(kFlushed));
  EXPECT_EQ(pair.shared.size(), 4);
}

TEST(Srq, AResetQpGivesEverythingBackToThoseThatWait) {
  SharedPair pair;
  auto [other, other_responder] = pair.add_connection();
  other_responder.qp->set_brnr_backoff(100ms);
  pair.post_slots(2);
  pair.offer({pair.send_packet(1, 1, 8)});
  for (int i = 0; i < 2; ++i) other.send(pair.local.sge(0, 16));
  pair.run_for(1ms);
  pair.responder.qp->reset();
  pair.run_for(1ms);
  EXPECT_THAT(column(other_responder.receives, &Completion::length), ElementsAre(16, 16));
}

TEST(Srq, KeysBelongToTheSharedQueuesDomain) {
  SharedPair pair({}, FakeHost::kPd + 1);
  pair.post(0);
  pair.offer({pair.send_packet(0, 0, 8)});
  EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(kLocalProtection));
}

// The program has a small pool, and reposts a receive only once it has completed.
void run_bounded_pool(uint64_t seed) {
  constexpr uint32_t kMessages = 40;
  std::mt19937_64 random(seed);
  SharedPair pair({.planes = static_cast<uint8_t>(1 + seed % 2),
                   .poll_interval = seed % 3 == 0 ? 10us : 0us,
                   .limits = {.timeout = 1s},
                   .psn = 0xfff0fff0,
                   .seed = seed});
  pair.faults = {.loss = seed % 4 * 0.03, .reorder = 0.3, .duplicate = 0.03};
  const uint64_t pool = 1 + random() % 6;
  pair.post_slots(pool);

  std::vector<std::pair<Endpoint&, Endpoint&>> connections{{pair.requester, pair.responder}};
  for (uint64_t more = random() % 5; more > 0; --more) connections.push_back(pair.add_connection());
  std::vector<Extent> sent;
  std::vector<uint64_t> completed;
  for (auto& [from, to] : connections) {
    const auto first = static_cast<uint32_t>(sent.size());
    for (uint32_t n = first; n < first + kMessages; ++n) {
      const Extent extent{random() % 4096,
                          static_cast<uint32_t>(random() % SharedPair::kSlotBytes)};
      sent.push_back(extent);
      if (random() % 4 == 0) from.write(pair.local.sge(0, 3000), pair.remote.sge(1 << 19, 3000));
      from.post({.operation = Operation::kSendImmediate, .immediate = n},
                pair.local.sge(extent.offset, extent.length));
    }
    to.on_receive = [&, next = first](const Completion& completion) mutable {
      ASSERT_EQ(completion.status, kSuccess);
      ASSERT_EQ(completion.immediate, next);
      const Extent extent = sent[next++];
      EXPECT_TRUE(
          same_bytes(Bytes(pair.remote.bytes)
                         .subspan(completion.id * SharedPair::kSlotBytes, completion.length),
                     Bytes(pair.local.bytes).subspan(extent.offset, extent.length)));
      completed.push_back(completion.id);
    };
  }

  // Some programs wait until the whole pool has come back.
  const size_t batch = seed % 5 == 0 ? pool : 1;
  for (size_t reposted = 0; completed.size() < sent.size();) {
    const size_t goal = std::min(reposted + batch, sent.size());
    ASSERT_TRUE(pair.run_until([&] { return completed.size() >= goal; }))
        << "stuck at " << reposted;
    while (reposted < completed.size()) pair.post(completed[reposted++]);
  }
  EXPECT_GT(pair.counted_by_b().tx_brnr, 0);
}

TEST(Srq, ABoundedPoolNeverDeadlocks) {
  for (uint64_t seed = 1; seed <= seeds_of(200) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    run_bounded_pool(seed);
  }
}

}  // namespace
}  // namespace braid::test
