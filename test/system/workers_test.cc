// Devices with several workers, on real daemons.

#include <gmock/gmock.h>

#include <csignal>
#include <deque>
#include <map>
#include <set>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/port/demux.h"
#include "test/support/sanitized.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

/// Makes `qp` anew, with `cq` for both of its queues.
void move_to_cq(RcQp& qp, ibv_cq* cq, ibv_qp_cap capacity = {64, 64, 1, 1}) {
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = capacity, .qp_type = IBV_QPT_RC};
  qp.qp.reset();
  qp.qp.reset(ibv_create_qp(qp.hca.pd.get(), &init));
  ASSERT_NE(qp.qp, nullptr);
}

struct Shape {
  std::string wire;
  uint32_t workers;
};

/// Clients of two nodes with two planes. Pairs of their QPs join every worker of one to every
/// worker of the other, so whatever a wire does, some packets arrive on the wrong queue.
class WorkersTest : public testing::TestWithParam<Shape> {
 protected:
  static Lab& lab_for(const Shape& shape) {
    static std::map<std::string, Lab> labs;
    const Command options{"--planes=2", "--wire=" + shape.wire,
                          format("--workers={}", shape.workers)};
    Lab& lab = labs.try_emplace(options[1] + options[2], options).first->second;
    lab.set({"--loss=0", "--rate=0"});
    return lab;
  }

  WorkersTest() {
    for (uint32_t n = 0; n < workers * workers; ++n) {
      as.emplace_back(hca_a);
      bs.emplace_back(hca_b);
    }
  }

  uint32_t worker_of(const RcQp& qp) const { return steered_queue(qp.qp->qp_num, workers); }

  void connect_all(const LinkOptions& options = {}) {
    for (std::deque<RcQp>* side : {&as, &bs}) {
      for (RcQp& qp : *side)
        (side == &as ? by_worker_a : by_worker_b)[worker_of(qp)].push_back(&qp);
    }
    for (uint32_t from = 0; from < workers; ++from) {
      for (uint32_t to = 0; to < workers; ++to) {
        connect(*by_worker_a[from].at(to), *by_worker_b[to].at(from), options);
      }
    }
  }

  /// Every QP of node 0 writes all of its memory at once. Returns how many ended with `status`.
  size_t write_from_all(const ibv_sge& target, ibv_wc_status status = IBV_WC_SUCCESS) {
    for (RcQp& a : as) EXPECT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.whole(), target), 0);
    return std::ranges::count(as, status, [](const RcQp& a) { return a.next_send().status; });
  }

  static uint64_t sum(const json& device, const char* field) {
    uint64_t total = 0;
    for (const json& worker : device.at("workers")) total += worker.at(field).get<uint64_t>();
    return total;
  }

  const uint32_t workers = GetParam().workers;
  Lab& lab = lab_for(GetParam());
  Hca hca_a{lab.socket(0)};
  Hca hca_b{lab.socket(1)};
  Memory memory_a{hca_a, 1 << 20};
  Memory memory_b{hca_b, 1 << 20};
  Handle<ibv_comp_channel> channel{ibv_create_comp_channel(hca_b.context.get()),
                                   ibv_destroy_comp_channel};
  Handle<ibv_cq> one_cq{ibv_create_cq(hca_b.context.get(), 1024, nullptr, channel.get(), 0),
                        ibv_destroy_cq};
  std::deque<RcQp> as;
  std::deque<RcQp> bs;
  std::map<uint32_t, std::vector<RcQp*>> by_worker_a;
  std::map<uint32_t, std::vector<RcQp*>> by_worker_b;
};

TEST_P(WorkersTest, EveryWorkerCarriesTrafficAndTheCountersAddUp) {
  connect_all();
  fill_random(memory_a.bytes, 1);
  const json before = lab.device(1);
  ASSERT_EQ(write_from_all(memory_b.whole()), as.size());
  EXPECT_TRUE(same_bytes(memory_b.bytes, memory_a.bytes));

  const json after = lab.device(1);
  const auto grew = [&](const std::string& path) {
    const json::json_pointer at(path);
    return after.at(at).get<uint64_t>() - before.at(at).get<uint64_t>();
  };
  EXPECT_EQ(grew("/counters/rx_payload_bytes"), as.size() * memory_a.bytes.size());
  ASSERT_EQ(after.at("workers").size(), workers);
  for (uint32_t worker = 0; worker < workers; ++worker) {
    const std::string own = format("/workers/{}/", worker);
    EXPECT_EQ(after.at("workers").at(worker).at("qps"), workers);
    EXPECT_GT(grew(own + "busy_ns"), 0);
    EXPECT_LT(grew(own + "busy_ns"), grew(own + "total_ns"));
    // The kernel steers for the udp driver, so there only a run that mixes QPs is handed on.
    if (GetParam().wire == "udp") continue;
    EXPECT_EQ(grew(own + "handed_off") > 0, workers > 1);
    EXPECT_EQ(grew(own + "taken_in") > 0, workers > 1);
  }
  for (const json& qp : after.at("clients").at(0).at("qps")) {
    EXPECT_EQ(qp.at("worker"), steered_queue(qp.at("number"), workers));
    EXPECT_EQ(qp.at("received_bytes"), memory_a.bytes.size());
  }
  EXPECT_TRUE(eventually([&] {
    const json now = lab.device(1);
    return sum(now, "handed_off") == sum(now, "taken_in");
  }));
}

TEST_P(WorkersTest, OneCqTakesEveryQpsCompletionsInOrderAcrossAResize) {
  constexpr uint64_t kEach = 50;
  for (RcQp& b : bs) move_to_cq(b, one_cq.get());
  connect_all();
  ASSERT_EQ(ibv_req_notify_cq(one_cq.get(), 0), 0);
  for (uint64_t n = 0; n < kEach; ++n) {
    for (RcQp& b : bs) ASSERT_EQ(b.receive(memory_b.piece(0, 100)), 0);
    for (RcQp& a : as) ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(0, 100)), 0);
    if (n != kEach / 2) continue;
    ASSERT_EQ(ibv_resize_cq(one_cq.get(), 4000), 0);
  }
  for (const RcQp& a : as) {
    for (uint64_t n = 0; n < kEach; ++n) ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(ibv_resize_cq(one_cq.get(), static_cast<int>(kEach * bs.size()) - 1), EINVAL);

  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), 0);
  ibv_ack_cq_events(cq, 1);
  EXPECT_FALSE(await_readable(channel->fd, 0s));

  bs.pop_back();  // Its completions go with it.
  std::map<uint32_t, uint64_t> next;
  for (ibv_wc completion{}; ibv_poll_cq(cq, 1, &completion) == 1;) {
    ASSERT_EQ(completion.wr_id, next[completion.qp_num]++);
  }
  EXPECT_EQ(next.size(), bs.size());
  for (const RcQp& b : bs) EXPECT_EQ(next[b.qp->qp_num], kEach);
}

TEST_P(WorkersTest, AtomicsFromEveryWorkerCountExactly) {
  constexpr size_t kAtOnce = 200;
  constexpr size_t kRounds = 10;
  connect_all();
  std::set<uint64_t> found;
  for (size_t round = 0; round < kRounds; ++round) {
    for (size_t n = 0; n < kAtOnce * as.size(); ++n) {
      ASSERT_EQ(as[n % as.size()].post(IBV_WR_ATOMIC_FETCH_AND_ADD, memory_a.piece(8 * n, 8),
                                       memory_b.piece(0, 8)),
                0);
    }
    for (size_t n = 0; n < kAtOnce * as.size(); ++n) {
      ASSERT_EQ(as[n % as.size()].next_send().status, IBV_WC_SUCCESS);
      found.insert(load<uint64_t>(&memory_a.bytes[8 * n]));
    }
  }
  EXPECT_EQ(load<uint64_t>(memory_b.bytes.data()), kRounds * kAtOnce * as.size());
  EXPECT_EQ(found.size(), kRounds * kAtOnce * as.size());
}

TEST_P(WorkersTest, ARegionIsGoneFromEveryWorkerWhenItsDeregistrationReturns) {
  connect_all();
  const ibv_sge target = memory_b.whole();
  ASSERT_EQ(write_from_all(target), as.size());
  memory_b.mr.reset();
  fill_random(memory_a.bytes, 2);
  EXPECT_EQ(write_from_all(target, IBV_WC_REM_ACCESS_ERR), as.size());
  EXPECT_EQ(std::ranges::count(memory_b.bytes, 0), memory_b.bytes.size());
}

TEST_P(WorkersTest, QpsOfOneNodeReachEachOtherAcrossWorkers) {
  RcQp last(hca_a);
  as.emplace_back(hca_a);
  EXPECT_EQ(worker_of(last) != worker_of(as.back()), workers > 1);
  connect(last, as.back());
  const Memory target(hca_a, memory_a.bytes.size());
  fill_random(memory_a.bytes, 3);
  ASSERT_EQ(last.post(IBV_WR_RDMA_READ, target.whole(), memory_a.whole()), 0);
  ASSERT_EQ(last.next_send().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(target.bytes, memory_a.bytes));
}

TEST_P(WorkersTest, QpsFollowTheirSrqAndTagsTheirQp) {
  ibv_srq_init_attr shared{.attr = {8, 1}};
  const Handle<ibv_srq> srq(ibv_create_srq(hca_a.pd.get(), &shared), ibv_destroy_srq);
  const RcQp first(hca_a, RcQp::kCapacity, srq.get());
  const RcQp second(hca_a, RcQp::kCapacity, srq.get());
  EXPECT_EQ(worker_of(first), worker_of(second));

  for (RcQp& a : as) {
    ibv_qp_init_attr init{.send_cq = a.send_cq.get(),
                          .recv_cq = a.send_cq.get(),
                          .srq = srq.get(),
                          .qp_type = IBV_QPT_RC};
    const Handle<ibv_qp> tag(braid_create_tag(a.qp.get(), 1, &init), ibv_destroy_qp);
    EXPECT_EQ(tag != nullptr, worker_of(a) == worker_of(first));
  }
  RcQp tag_a(as.back(), 2);
  RcQp tag_b(bs.front(), 2);
  connect(as.back(), bs.front());
  ASSERT_EQ(tag_a.post(IBV_WR_RDMA_WRITE, memory_a.whole(), memory_b.whole()), 0);
  EXPECT_EQ(tag_a.next_send().status, IBV_WC_SUCCESS);
}

TEST_P(WorkersTest, SendersOnDifferentWorkersShareTheLink) {
  // One plane is less than three workers could take in. A slow bottleneck keeps every QP sending,
  // and its own rate is not part of the hint.
  ASSERT_TRUE(succeeded(lab.exec(1, {"braid", "drain", "braid0:1"})));
  lab.set({"--rate=200M"});
  connect_all();
  for (RcQp& a : as) {
    for (int n = 0; n < 200; ++n) a.post(IBV_WR_RDMA_WRITE, memory_a.whole(), memory_b.whole());
  }
  const json ports = lab.device(1).at("ports");
  const double link = std::min(ports.at(0).at("gbps").get<double>(), 50.0 * workers);
  EXPECT_TRUE(eventually([&] {
    return std::ranges::all_of(as, [&](const RcQp& a) {
      braid_qp_info info{};
      return braid_query_qp(a.qp.get(), &info) == 0 && info.target_gbps > 0 &&
             info.target_gbps < link / static_cast<double>(as.size()) + 1.5;
    });
  }));
  EXPECT_TRUE(succeeded(lab.exec(1, {"braid", "undrain", "braid0:1"})));
}

TEST_P(WorkersTest, TheOperatorsCommandsReachEveryWorker) {
  connect_all();
  EXPECT_TRUE(
      succeeded(lab.exec(0, {"braid", "ping", lab.address(1), "--count=1", "--timeout=100s"})));

  const auto on_plane_1 = [&] {
    return lab.device(0).at("ports").at(1).at("counters").at("tx_frames");
  };
  ASSERT_TRUE(succeeded(lab.exec(0, {"braid", "drain", "braid0:1"})));
  const uint64_t drained = on_plane_1();
  EXPECT_EQ(write_from_all(memory_b.whole()), as.size());
  EXPECT_LT(on_plane_1(), drained + 32);  // Neighbours are still kept fresh.
  ASSERT_TRUE(succeeded(lab.exec(0, {"braid", "undrain", "braid0:1"})));

  // No one worker sees so many frames.
  const std::string frames = std::to_string(as.size() * memory_a.bytes.size() / 4096);
  Program capture =
      lab.start(1, {"braid", "capture", "--count", frames, "--write", lab.scratch / "pcap"});
  ASSERT_TRUE(eventually([&] { return !capture.errors_so_far().empty(); }));
  EXPECT_EQ(write_from_all(memory_b.whole()), as.size());
  EXPECT_THAT(capture.finish().err, HasSubstr(frames + " frames written"));
}

TEST_P(WorkersTest, InjectedLossReachesEveryWorker) {
  connect_all({.timeout = 10, .retry_count = 1});
  lab.set({"--loss=100"});
  EXPECT_EQ(write_from_all(memory_b.whole(), IBV_WC_RETRY_EXC_ERR), as.size());
}

TEST_P(WorkersTest, UdAndRdmaCmWork) {
  as.emplace_back(hca_a);  // So that the programs' first QPs are on different workers.
  EXPECT_TRUE(succeeded(lab.run_pair({"ibv_ud_pingpong", "-g", "0", "-n", "200"})));

  const Command program{"ucmatose", "-c", "6", "-C", "20"};
  Program server = lab.start(0, program);
  ASSERT_TRUE(eventually([&] { return !lab.device(0).at("cm_listeners").empty(); }));
  EXPECT_TRUE(succeeded(lab.exec(1, program + Command{"-s", lab.address(0)})));
  EXPECT_TRUE(succeeded(server.finish()));
}

TEST_P(WorkersTest, AKilledProgramLeavesNothingOnAnyWorker) {
  const std::string port = free_port();
  const Command program{"ib_write_bw", "-F", "-q", "6", "-D", "100"};
  Program server = lab.serve(1, program, port);
  Program client = lab.start(0, program + Command{"-p", port, "127.0.0.1"});
  const uint64_t packets = lab.counter(1, "rx_data_packets");
  ASSERT_TRUE(eventually([&] { return lab.counter(1, "rx_data_packets") > packets + 1000; }));
  ASSERT_EQ(sum(lab.device(1), "qps"), bs.size() + 6);

  server.process().signal(SIGKILL);
  EXPECT_THAT(client.finish().err,
              HasSubstr(format("Failed status {}", int{IBV_WC_RETRY_EXC_ERR})));
  EXPECT_EQ(sum(lab.device(1), "qps"), bs.size());
}

INSTANTIATE_TEST_SUITE_P(Labs, WorkersTest,
                         testing::Values(Shape{"vhost", 1}, Shape{"vhost", 2}, Shape{"vhost", 3},
                                         Shape{"udp", 3}),
                         [](const auto& each) {
                           return each.param.wire + std::to_string(each.param.workers);
                         });

size_t mappings_of(pid_t pid) {
  return std::ranges::count(read_file(format("/proc/{}/maps", pid)), '\n');
}

TEST(ManyWorkers, EachOfSeveralDpdkPortsHasMemoryForAllOfThem) {
  const Lab lab({"--devices=2", "--workers=4"});
  EXPECT_TRUE(
      succeeded(lab.run_pair({"ib_write_bw", "-F", "-d", "braid1", "-q", "4", "-n", "100"})));
}

TEST(ManyQps, FortyThousandInOneClientTakeAFewMappingsAndTheLastWorks) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's allocator makes mappings of its own";
  constexpr size_t kQps = 40'000;
  const Lab lab({"--workers=2"});
  const Hca hca(lab.socket(0));
  const Memory source(hca, 4096);
  const size_t mappings = mappings_of(lab.pid(0)) + mappings_of(getpid());

  RcQp slot(hca);  // Lends its CQ and its methods to each in turn.
  std::vector<ibv_qp*> qps;
  while (qps.size() < kQps) {
    qps.push_back(slot.qp.release());
    move_to_cq(slot, slot.send_cq.get(), {4, 4, 1, 1});
    slot.connect(hca.gid, slot.qp->qp_num);
  }
  EXPECT_LT(mappings_of(lab.pid(0)) + mappings_of(getpid()), mappings + 100);
  ASSERT_EQ(slot.post(IBV_WR_RDMA_WRITE, source.piece(0, 8), source.piece(8, 8)), 0);
  EXPECT_EQ(slot.next_send().status, IBV_WC_SUCCESS);
  for (ibv_qp* qp : qps) ASSERT_EQ(ibv_destroy_qp(qp), 0);
}

}  // namespace
}  // namespace braid::test
