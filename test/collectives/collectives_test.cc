// NCCL's clear-to-send protocol, Gloo, UCX and Open MPI, unchanged, with one rank on each node of a
// lab.

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "drivers/os/system.h"
#include "test/collectives/traffic.h"
#include "test/support/sanitized.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

constexpr int kRanks = 4;

Lab& four_nodes() {
  static Lab lab({"--wire", "udp", "--nodes", std::to_string(kRanks)});
  return lab;
}

/// The parameter is whether the network loses and reorders packets.
class Collectives : public testing::TestWithParam<bool> {};

INSTANTIATE_TEST_SUITE_P(, Collectives, testing::Bool(),
                         [](const auto& each) { return each.param ? "lossy" : "clean"; });

/// NCCL's sender spins until `index` is the one that it expects, reads the rest of the entry, and
/// then clears it.
struct ClearToSend {
  std::array<uint64_t, 5> fields;
  uint64_t index;
  std::array<uint64_t, 2> padding;
};

TEST_P(Collectives, ASpinningReaderNeverSeesHalfAClearToSendEntry) {
  constexpr uint64_t kWrites = 20'000;
  constexpr uint64_t kSlots = 64;
  constexpr uint64_t kGroup = 8;
  constexpr size_t kSlotBytes = kGroup * sizeof(ClearToSend);
  constexpr size_t kStart = 32;  // Entries need not start a cache line.

  TwoNodes nodes;
  // Like NCCL, it asks for less inline data than it uses.
  RcQp writer(nodes.hca_a,
              {.max_send_wr = kSlots, .max_send_sge = 1, .max_inline_data = sizeof(ClearToSend)});
  const Traffic traffic(nodes.lab, 2, GetParam());
  if (GetParam()) nodes.lab.set({"--duplicate=2"});
  connect(writer, nodes.b, {.mtu = IBV_MTU_256});  // So that a group can span packets.
  const auto offset = [](uint64_t index) { return kStart + index % kSlots * kSlotBytes; };
  const auto entries = [&](Memory& memory, uint64_t index) {
    return std::span(reinterpret_cast<ClearToSend*>(&memory.bytes[offset(index)]),
                     1 + index % 11 % kGroup);
  };

  std::atomic<uint64_t> consumed = 0;
  uint64_t spoiled = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    for (uint64_t index = 1; index <= kWrites; consumed = index++) {
      for (ClearToSend& entry : entries(nodes.memory_b, index)) {
        // Not for any change: the kernel may store the word a byte at a time.
        for (uint32_t spins = 1; std::atomic_ref(entry.index).load() != index; ++spins) {
          if (stop.stop_requested()) return;
          if (spins % 4096 == 0) std::this_thread::yield();
        }
        for (uint64_t& field : entry.fields)
          spoiled += std::atomic_ref(field).exchange(0) != ~index ? 1 : 0;
        std::atomic_ref(entry.index).store(0);
      }
    }
  });

  for (uint64_t index = 1; index <= kWrites; ++index) {
    if (index > kSlots) {
      ASSERT_EQ(writer.next_send().status, IBV_WC_SUCCESS);
      while (consumed + kSlots < index) std::this_thread::yield();
    }
    const std::span<ClearToSend> group = entries(nodes.memory_a, index);
    std::ranges::fill(group, ClearToSend{{~index, ~index, ~index, ~index, ~index}, index});
    ASSERT_EQ(
        writer.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(offset(index), group.size_bytes()),
                    nodes.memory_b.piece(offset(index), group.size_bytes()),
                    index % 2 == 0 ? IBV_SEND_INLINE : 0),
        0);
  }
  ASSERT_TRUE(eventually([&] { return consumed == kWrites; }));
  EXPECT_EQ(spoiled, 0);
  traffic.expect_received(1, kWrites * sizeof(ClearToSend));
}

TEST_P(Collectives, GlooSumsAreRight) {
  const std::string program = in_build_tree("test/collectives/gloo_all_reduce");
  ASSERT_TRUE(std::filesystem::exists(program)) << "it was built without libgloo-dev";
  const Traffic traffic(four_nodes(), kRanks, GetParam());
  const TemporaryDirectory store;
  std::vector<Program> ranks;
  ranks.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks.push_back(four_nodes().start(
        rank, {program, std::to_string(rank), std::to_string(kRanks), store / ""}));
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    const Result result = ranks[rank].finish();
    ASSERT_TRUE(succeeded(result));
    EXPECT_EQ(result.out, "27 right\n");
    traffic.expect_received(rank, 36 << 20);
  }
}

TEST_P(Collectives, OpenMpiOverUcxChecksEveryResult) {
  const std::string program = in_build_tree("perf/collectives/mpi_collectives");
  ASSERT_TRUE(std::filesystem::exists(program)) << "it was built without libopenmpi-dev";
  const Traffic traffic(four_nodes(), kRanks, GetParam());
  // UCX patches the code of mmap, which a sanitizer has replaced with its own.
  const Command hooks = kSanitized ? Command{"env", "UCX_MEM_MMAP_HOOK_MODE=reloc"} : Command{};
  const Result result = four_nodes().exec(
      0, hooks + Command{"mpirun", "--allow-run-as-root", "--oversubscribe", "-n",
                         std::to_string(kRanks), "sh", "-c",
                         "exec braid lab exec $OMPI_COMM_WORLD_RANK -- \"$0\" 2", program});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.err, testing::Not(HasSubstr("braid:")));
  for (const char* name : {"all-reduce", "all-to-all", "all-gather", "broadcast"}) {
    for (size_t bytes = 8; bytes <= 16 << 20; bytes *= 8) {
      EXPECT_THAT(result.out, HasSubstr(format("{} {} ", name, bytes)));
    }
  }
  for (int rank = 0; rank < kRanks; ++rank) traffic.expect_received(rank, 96 << 20);
}

TEST_P(Collectives, UcxPerftestRunsToItsEnd) {
  constexpr uint64_t kIterations = 1500;
  for (const auto& [test, bytes] :
       {std::pair{"tag_lat", 8}, {"tag_bw", 65536}, {"ucp_put_bw", 8192}, {"ucp_fadd", 8}}) {
    SCOPED_TRACE(test);
    const Lab& lab = Lab::shared();
    const Traffic traffic(lab, 2, GetParam());
    const Result result = lab.run_pair({"ucx_perftest", "-t", test, "-s", std::to_string(bytes),
                                        "-w", "10", "-n", std::to_string(kIterations)});
    ASSERT_TRUE(succeeded(result));
    EXPECT_THAT(result.out, testing::ContainsRegex(format("Final: +{} ", kIterations)));
    EXPECT_GE(traffic.count(0, "rx_data_packets"), kIterations);
    traffic.expect_received(0, bytes > 8 ? kIterations * bytes : 0);
  }
}

}  // namespace
}  // namespace braid::test
