// Random work through the shim and real daemons on a bad network, against an in-order model of RC.

#include <deque>

#include "test/support/stream.h"

namespace braid::test {
namespace {

Lab& spoil(Lab& lab) {
  lab.set({"--loss=10", "--reorder=5", "--duplicate=2", "--corrupt=1"});
  return lab;
}

/// Every size that is within a byte of one of the first few packet boundaries, or of 16 MiB.
Workload::Shape shape_for(ibv_mtu code, uint32_t longest) {
  const uint32_t mtu = 128U << code;
  Workload::Shape shape{mtu, 400, longest, {0, 1, longest - 1, longest}, true};
  for (const uint32_t packets : {1, 2, 3, 64, 256}) {
    for (const int off : {-1, 0, 1}) shape.required_lengths.push_back(packets * mtu + off);
  }
  return shape;
}

void run_both_ways(RcQp& a, RcQp& b, const Workload::Shape& shape, uint64_t seed) {
  Stream there(seed, shape, a, b);
  Stream back(seed + 1, shape, b, a);
  ASSERT_TRUE(eventually([&] {
    const bool arrived = there.advance();
    return back.advance() && arrived;
  }));
}

void run_between_nodes(Lab& lab, ibv_mtu mtu, uint32_t longest,
                       const char* corruptions = "rx_bad_mcrc") {
  TwoNodes nodes(spoil(lab));
  connect(nodes.a, nodes.b, {.mtu = mtu});
  const nlohmann::json before = lab.device(1).at("counters");
  run_both_ways(nodes.a, nodes.b, shape_for(mtu, longest), mtu);
  const nlohmann::json after = lab.device(1).at("counters");
  for (const char* name : {"injected_losses", "injected_reorders", "rx_duplicates", corruptions,
                           "rx_needed_retransmits"}) {
    EXPECT_GT(after.at(name), before.at(name)) << name;
  }
}

TEST(RandomMessages, UpTo16MiB) { run_between_nodes(Lab::shared(), IBV_MTU_4096, 16 << 20); }

TEST(RandomMessages, WithTheSmallestMtu) {
  run_between_nodes(Lab::shared(), IBV_MTU_256, 256 << 10);
}

TEST(RandomMessages, OverIpv6OnTwoPlanesWithTheLargestMtu) {
  Lab lab({"--ipv6", "--mtu=9000", "--planes=2"});
  run_between_nodes(lab, BRAID_MTU_8192, 4 << 20);
}

// All of the streams share each node's copier, so its copies alternate among the kinds.
TEST(RandomMessages, BetweenEveryTwoKindsOfMemory) {
  using enum MemoryKind;
  const GpuMemoryAllowed allowed;
  const Lab& lab = spoil(Lab::shared());
  const std::array<Hca, 2> hcas{Hca(lab.socket(0)), Hca(lab.socket(1))};
  const Workload::Shape shape{4096, 150, 1 << 20, {4095, 4097, 1 << 20}, true};
  const uint64_t gpu_copies = stand_in::counts().copies;
  std::deque<RcQp> qps;
  std::deque<Stream> streams;
  for (const MemoryKind requester : {kOrdinary, kShareable, kGpu, kGpuPieces}) {
    for (const MemoryKind responder : {kOrdinary, kShareable, kGpu, kGpuPieces}) {
      const size_t seed = streams.size();
      const size_t node = (seed + seed / 4) % 2;
      RcQp& a = qps.emplace_back(hcas[node]);
      RcQp& b = qps.emplace_back(hcas[1 - node]);
      connect(a, b);
      streams.emplace_back(seed, shape, a, b, MemoryKinds{requester, responder});
    }
  }
  ASSERT_TRUE(
      eventually([&] { return std::ranges::count(streams, false, &Stream::advance) == 0; }));
  EXPECT_GT(stand_in::counts().copies, gpu_copies);
}

class EveryProfile : public testing::TestWithParam<const char*> {};

TEST_P(EveryProfile, CarriesRandomMessages) {
  Lab lab({"--planes=2"}, std::string("profiles: [{name: default, base: ") + GetParam() + "}]");
  run_between_nodes(lab, IBV_MTU_4096, 1 << 20);
}

INSTANTIATE_TEST_SUITE_P(Profiles, EveryProfile,
                         testing::Values("baseline", "latency", "fixed-window", "swift"));

TEST(RandomMessages, DirectlyOverEthernet) {
  Lab lab({"--encapsulation=ethernet", "--planes=2", "--workers=2"});
  EXPECT_TRUE(succeeded(lab.exec(0, {"braid", "ping", lab.address(1)})));
  run_between_nodes(lab, IBV_MTU_4096, 1 << 20, "injected_corruptions");

  const Hca hca(lab.socket(1));
  RcQp qp(hca);
  qp.connect(hca.gid, qp.qp->qp_num);
  Stream stream(9, shape_for(IBV_MTU_4096, 1 << 20), qp, qp);
  ASSERT_TRUE(eventually([&] { return stream.advance(); }));
}

TEST(RandomMessages, BetweenTwoClientsOfOneNode) {
  const Lab& lab = spoil(Lab::shared());
  const Hca first(lab.socket(0));
  const Hca second(lab.socket(0));
  RcQp a(first);
  RcQp b(second);
  connect(a, b, {.mtu = IBV_MTU_1024});
  run_both_ways(a, b, shape_for(IBV_MTU_1024, 1 << 20), 7);
}

TEST(RandomMessages, OnAQpConnectedToItself) {
  const Hca hca(spoil(Lab::shared()).socket(1));
  RcQp qp(hca);
  qp.connect(hca.gid, qp.qp->qp_num);
  Stream stream(9, shape_for(IBV_MTU_4096, 1 << 20), qp, qp);
  ASSERT_TRUE(eventually([&] { return stream.advance(); }));
}

class SeveralWorkers : public testing::TestWithParam<const char*> {};

TEST_P(SeveralWorkers, CarryRandomMessagesOnManyQpsAtOnce) {
  Lab lab({"--workers=3", "--wire", GetParam()});
  const Hca hca_a(spoil(lab).socket(0));
  const Hca hca_b(lab.socket(1));
  const RcQp idle(hca_b);  // So that each pair's ends are on workers of different numbers.
  const Workload::Shape shape = shape_for(IBV_MTU_1024, 256 << 10);
  std::deque<RcQp> qps;
  std::deque<Stream> streams;
  for (uint64_t pair = 0; pair < 3; ++pair) {
    RcQp& a = qps.emplace_back(hca_a);
    RcQp& b = qps.emplace_back(hca_b);
    connect(a, b, {.mtu = IBV_MTU_1024});
    streams.emplace_back(2 * pair, shape, a, b);
    streams.emplace_back(2 * pair + 1, shape, b, a);
  }
  ASSERT_TRUE(
      eventually([&] { return std::ranges::count(streams, false, &Stream::advance) == 0; }));
  const nlohmann::json device = lab.device(1);
  EXPECT_GT(device.at("counters").at("rx_needed_retransmits"), 0);
  if (std::string_view(GetParam()) == "udp") return;  // The kernel has steered nearly all.
  for (const nlohmann::json& worker : device.at("workers")) EXPECT_GT(worker.at("taken_in"), 0);
}

INSTANTIATE_TEST_SUITE_P(Wires, SeveralWorkers, testing::Values("vhost", "udp"));

TEST(RandomMessages, OneGibibyteWrite) {
  constexpr uint32_t kBytes = 1 << 30;
  constexpr size_t kGuard = 4099;
  TwoNodes nodes(spoil(Lab::shared()));
  connect(nodes.a, nodes.b);
  Memory source(nodes.hca_a, kBytes);
  const Memory target(nodes.hca_b, kBytes + 2 * kGuard);
  fill_random(source.bytes, 1);

  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, source.whole(), target.piece(kGuard, kBytes)), 0);
  ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  const Bytes written(target.bytes);
  const std::vector<uint8_t> untouched(kGuard);
  EXPECT_TRUE(same_bytes(written.subspan(kGuard, kBytes), source.bytes));
  EXPECT_TRUE(same_bytes(written.first(kGuard), untouched));
  EXPECT_TRUE(same_bytes(written.last(kGuard), untouched));
}

}  // namespace
}  // namespace braid::test
