// Clients that keep a device open and do nothing.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <deque>

#include "drivers/os/format.h"
#include "drivers/worker/watch_list.h"
#include "test/clients/fixture.h"

namespace braid::test {
namespace {

/// The parameter is the daemons' `idle`.
class IdleClients : public testing::TestWithParam<std::string> {
 protected:
  static constexpr size_t kIdle = 24;

  IdleClients() {
    connect(busy.a, busy.b);
    while (idle.size() < kIdle) {
      TwoNodes& each = idle.emplace_back(lab);
      connect(each.a, each.b, {.rnr_retry = 0});
      without_queues.emplace_back(lab.socket(1));
    }
  }

  /// How many clients' doorbells node 1 touches during some round trips, by the kernel's record of
  /// the pages that it has referenced.
  size_t doorbells_touched() {
    const std::string process = format("/proc/{}/", receiver);
    write_file(process + "clear_refs", "1");
    write_file(process + "clear_refs", "4");  // Which also flushes the TLB.
    for (int round = 0; round < 5; ++round) {
      EXPECT_EQ(busy.b.post(IBV_WR_RDMA_WRITE, busy.memory_b.piece(0, 8), busy.memory_a.whole()),
                0);
      EXPECT_EQ(busy.b.next_send().status, IBV_WC_SUCCESS);
    }
    size_t touched = 0;
    bool in_doorbells = false;
    for (const absl::string_view line : absl::StrSplit(read_file(process + "smaps"), '\n')) {
      in_doorbells |= absl::StrContains(line, "braid-doorbells");
      if (!absl::StartsWith(line, "Referenced:") || !std::exchange(in_doorbells, false)) continue;
      touched += absl::EndsWith(line, " 0 kB") ? 0 : 1;
    }
    return touched;
  }

  Lab lab{{"--wire=udp"}, "idle: " + GetParam()};
  const pid_t receiver = lab.pid(1);
  TwoNodes busy{lab};
  std::deque<TwoNodes> idle;
  std::deque<Hca> without_queues;
};

TEST_P(IdleClients, AreLeftOutOfEachPassAndServedWhenTheyPost) {
  size_t touched = 0;
  ASSERT_TRUE(eventually([&] {
    touched = doorbells_touched();
    return touched > 0 && touched <= device::WatchList::kFew;
  })) << touched
      << " doorbells were touched";

  // The receiver finds the packets and the receives at once. With no RNR retries, a packet that
  // missed its receive would fail.
  {
    const Stopped stopped(receiver);
    const uint64_t sent = lab.counter(0, "tx_data_packets");
    for (TwoNodes& each : idle) {
      ASSERT_EQ(each.b.receive(each.memory_b.whole()), 0);
      ASSERT_EQ(each.a.post(IBV_WR_SEND, each.memory_a.piece(0, 8)), 0);
    }
    ASSERT_TRUE(eventually([&] { return lab.counter(0, "tx_data_packets") >= sent + kIdle; }));
  }
  for (TwoNodes& each : idle) {
    EXPECT_EQ(each.a.next_send().status, IBV_WC_SUCCESS);
    EXPECT_EQ(each.b.next_receive().status, IBV_WC_SUCCESS);
  }
}

INSTANTIATE_TEST_SUITE_P(Clients, IdleClients, testing::Values("adaptive", "spin"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace braid::test
