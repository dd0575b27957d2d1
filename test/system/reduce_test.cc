// Remote reduce, through the shim and real daemons.

#include <sys/mman.h>

#include <deque>
#include <set>

#include "test/support/verbs.h"
#include "test/support/workload.h"
#include "transport/base/reduction.h"

namespace braid::test {
namespace {

uint32_t key_of(ibv_mr* region, braid_reduce_op op = BRAID_REDUCE_SUM,
                braid_reduce_type type = BRAID_INT32) {
  uint32_t key = 0;
  EXPECT_EQ(braid_reduce_key(region, op, type, &key), 0);
  return key;
}

TEST(RemoteReduce, EachOperationAndTypeHasAKeyOfItsOwn) {
  TwoNodes nodes;
  nodes.lab.set({"--loss=10", "--reorder=5", "--duplicate=10"});
  connect(nodes.a, nodes.b);
  constexpr uint32_t kOffset = 12;
  constexpr uint32_t kBytes = 300'004;
  std::set<uint32_t> keys{nodes.memory_b.mr->rkey};
  for (const braid_reduce_op op : {BRAID_REDUCE_SUM, BRAID_REDUCE_MIN, BRAID_REDUCE_MAX}) {
    for (const braid_reduce_type type : {BRAID_FP32, BRAID_BF16, BRAID_FP16, BRAID_INT32}) {
      const uint32_t key = key_of(nodes.memory_b.mr.get(), op, type);
      EXPECT_TRUE(keys.insert(key).second);
      EXPECT_EQ(key_of(nodes.memory_b.mr.get(), op, type), key);

      fill_random(nodes.memory_a.bytes, keys.size());
      fill_random(nodes.memory_b.bytes, 100 + keys.size());
      std::vector<uint8_t> expected = nodes.memory_b.bytes;
      const Reduction how{static_cast<Reduction::Operator>(op), static_cast<Reduction::Type>(type)};
      // Three at once, so that one burst has several packets for the same place.
      for (int count = 0; count < 3; ++count) {
        how.apply(Bytes(nodes.memory_a.bytes).first(kBytes), &expected[kOffset]);
        ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(0, kBytes),
                               {nodes.memory_b.address(kOffset), kBytes, key}),
                  0);
      }
      for (int count = 0; count < 3; ++count) ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
      EXPECT_TRUE(same_bytes(nodes.memory_b.bytes, expected)) << op << ' ' << type;
    }
  }
}

TEST(RemoteReduce, SeveralWorkersLoseNoTerm) {
  Lab lab({"--workers=3"});
  const Hca from(lab.socket(0));
  const Hca to(lab.socket(1));
  Memory ones(from, 8192);
  const Memory sums(to, ones.bytes.size(), IBV_ACCESS_LOCAL_WRITE);
  for (size_t at = 0; at < ones.bytes.size(); at += 4) ones.bytes[at] = 1;
  const ibv_sge target{sums.address(), 8192, key_of(sums.mr.get())};
  std::deque<RcQp> senders;
  std::deque<RcQp> receivers;
  while (senders.size() < 3) connect(senders.emplace_back(from), receivers.emplace_back(to));
  for (int count = 0; count < 250; ++count) {
    for (RcQp& qp : senders) ASSERT_EQ(qp.post(IBV_WR_RDMA_WRITE, ones.whole(), target), 0);
  }
  for (int count = 0; count < 250; ++count) {
    for (const RcQp& qp : senders) ASSERT_EQ(qp.next_send().status, IBV_WC_SUCCESS);
  }
  for (size_t at = 0; at < sums.bytes.size(); at += 4)
    ASSERT_EQ(load<int32_t>(&sums.bytes[at]), 750);
}

ibv_wc_status status_of(ibv_wr_opcode opcode, const std::function<void(Memory&, ibv_sge&)>& spoil) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b);
  ibv_sge target{nodes.memory_b.address(), 8, key_of(nodes.memory_b.mr.get())};
  spoil(nodes.memory_b, target);
  EXPECT_EQ(nodes.a.post(opcode, nodes.memory_a.piece(0, 8), target), 0);
  return nodes.a.next_send().status;
}

TEST(RemoteReduce, AKeyIsOnlyForWritesOfWholeElementsWhileItsRegionLasts) {
  const auto as_it_is = [](Memory&, ibv_sge&) {};
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, as_it_is), IBV_WC_SUCCESS);
  EXPECT_EQ(status_of(IBV_WR_RDMA_READ, as_it_is), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(status_of(IBV_WR_ATOMIC_FETCH_AND_ADD, as_it_is), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, [](Memory&, ibv_sge& target) { target.addr += 2; }),
            IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, [](Memory&, ibv_sge& target) { target.addr -= 4; }),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, [](Memory& memory, ibv_sge&) { memory.mr.reset(); }),
            IBV_WC_REM_ACCESS_ERR);
  const auto reregister = [](Memory& memory, ibv_sge&) {
    EXPECT_EQ(ibv_rereg_mr(memory.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0), 0);
  };
  EXPECT_EQ(status_of(IBV_WR_RDMA_WRITE, reregister), IBV_WC_REM_ACCESS_ERR);
}

TEST(RemoteReduce, MemoryThatHasBecomeReadOnlyFailsTheWriteAndNothingIsAddedTwice) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b);
  std::ranges::fill(nodes.memory_a.bytes, 1);
  const size_t first = -nodes.memory_b.address() % 4096;
  uint8_t* const hole = &nodes.memory_b.bytes[first + 16384];
  const uint32_t key = key_of(nodes.memory_b.mr.get());
  ASSERT_EQ(mprotect(hole, 4096, PROT_READ), 0);
  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(0, 65536),
                         {nodes.memory_b.address(first), 65536, key}),
            0);
  EXPECT_EQ(nodes.a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  ASSERT_EQ(mprotect(hole, 4096, PROT_READ | PROT_WRITE), 0);
  EXPECT_EQ(std::ranges::max(nodes.memory_b.bytes), 1);
}

TEST(RemoteReduce, IsRefusedForAReadOnlyRegionOrAnUnknownKind) {
  const Hca hca(Lab::shared().socket(0));
  const Memory read_only(hca, 64, IBV_ACCESS_REMOTE_READ);
  const Memory writable(hca, 64);
  const auto ask = braid_ops_of(hca.context.get())->reduce_key;
  uint32_t key = 0;
  EXPECT_EQ(ask(read_only.mr.get(), BRAID_REDUCE_SUM, BRAID_FP32, &key), EACCES);
  EXPECT_EQ(ask(writable.mr.get(), 0, BRAID_FP32, &key), EINVAL);
  EXPECT_EQ(ask(writable.mr.get(), BRAID_REDUCE_MAX + 1, BRAID_FP32, &key), EINVAL);
  EXPECT_EQ(ask(writable.mr.get(), BRAID_REDUCE_SUM, BRAID_INT32 + 1, &key), EINVAL);
}

// The program checks every sum.
TEST(RemoteReduce, AnAllReduceIsExactAtTenPercentLossWithDuplication) {
  for (const int nodes : {2, 4}) {
    Lab lab({"--nodes", std::to_string(nodes), "--wire", nodes == 2 ? "vhost" : "udp"});
    lab.set({"--loss=10", "--duplicate=10", "--reorder=5"});
    Command sockets;
    for (int node = 0; node < nodes; ++node) sockets.push_back(lab.socket(node));
    for (const char* memory : {"ordinary", "shared"}) {
      const Command all_reduce{built("../perf/micro/all_reduce"), "reduce", memory, "2", "2"};
      EXPECT_TRUE(succeeded(lab.exec(0, all_reduce + sockets))) << nodes << ' ' << memory;
    }
    EXPECT_GT(lab.counter(1, "rx_duplicates"), 0);
    EXPECT_GT(lab.counter(1, "rx_needed_retransmits"), 0);
  }
}

}  // namespace
}  // namespace braid::test
