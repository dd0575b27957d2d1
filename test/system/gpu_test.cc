// GPU memory, against the stand-in for CUDA. random_test.cc and the soak add random work and loss.

#include "test/support/gpu.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <atomic>
#include <future>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"
#include "test/support/stream.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

constexpr uint32_t kPiece = GpuBuffer::kPieceBytes;
constexpr uint32_t kBlock = 256 << 10;

void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

bool is_zero(Bytes bytes) { return same_bytes(bytes, std::vector<uint8_t>(bytes.size())); }

bool has_completion(const Handle<ibv_cq>& cq) {
  ibv_wc completion{};
  return ibv_poll_cq(cq.get(), 1, &completion) != 0;
}

bool gpu_gets_a_copy() {
  return eventually([] { return stand_in::counts().unfinished > 0; });
}

/// Node 0 has random bytes in host memory, and node 1 has zeros on each GPU.
class Gpu : public testing::Test, public GpuMemoryAllowed, public TwoNodes {
 protected:
  Gpu() {
    fill_random(memory_a.bytes, 1);
    connect(a, b);
  }

  void TearDown() override { stand_in::reset(); }

  Bytes sent(size_t bytes) const { return Bytes(memory_a.bytes).first(bytes); }

  /// Posts a write of the first bytes of node 0.
  void write(const ibv_sge& target) {
    ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, target.length), target), 0);
  }

  ibv_wc_status written(const ibv_sge& target) {
    write(target);
    return a.next_send().status;
  }

  /// Whether registering the range on node 1 fails with EFAULT, and says why.
  void expect_refusal(uint64_t address, size_t bytes, const char* words) const {
    testing::internal::CaptureStderr();
    EXPECT_EQ(ibv_reg_mr(hca_b.pd.get(), pointer_to(address), bytes, kFullAccess), nullptr);
    EXPECT_EQ(errno, EFAULT);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(words));
  }

  Region whole{hca_b, kPiece, MemoryKind::kGpu};
  Region pieces{hca_b, 3 * kPiece, MemoryKind::kGpuPieces};
};

TEST_F(Gpu, IsMemoryThatTheCpuCannotTouch) {
  uint8_t byte = 0;
  const Fd file(memfd_create("byte", MFD_CLOEXEC));
  EXPECT_EQ(::write(file.get(), &byte, 1), 1);
  for (const Region* region : {&whole, &pieces}) {
    EXPECT_EQ(::write(file.get(), pointer_to(region->address()), 1), -1);
  }
}

TEST_F(Gpu, IsCopiedOnlyByTheCopiersAndDoesNotSpoilACapture) {
  const uint64_t own_copies = stand_in::counts().own_copies;
  stand_in::set_capturing(true);
  const Region source(hca_a, kBlock, MemoryKind::kGpuPieces);
  fill_random(source.bytes, 2);
  const size_t across = kPiece - 1001;
  for (int round = 0; round < 20; ++round) {
    ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, source.piece(0, kBlock), pieces.piece(across, kBlock)), 0);
    ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
    ASSERT_EQ(b.post(IBV_WR_RDMA_READ, whole.piece(0, kBlock), source.piece(0, kBlock)), 0);
    ASSERT_EQ(b.next_send().status, IBV_WC_SUCCESS);
  }
  EXPECT_TRUE(same_bytes(pieces.bytes.subspan(across, kBlock), source.bytes));
  EXPECT_TRUE(same_bytes(whole.bytes.first(kBlock), source.bytes));
  EXPECT_EQ(stand_in::counts().own_copies, own_copies);
  cuda::Context current = nullptr;
  EXPECT_NE(cuda::cuCtxPopCurrent_v2(&current), cuda::kSuccess) << "a context was left current";
}

TEST_F(Gpu, ShowsAWritesTailLastAndAShortWriteInAscendingOrder) {
  constexpr uint32_t kShort = 512;
  lab.set({"--loss=5", "--reorder=30"});
  std::ranges::fill(memory_a.bytes, 1);
  const Bytes body = whole.bytes.first(kBlock - 64);
  const Bytes tail = whole.bytes.subspan(body.size(), 64);
  const Bytes short_write = whole.bytes.subspan(kBlock, kShort);
  std::atomic<int> looks = 0;
  stand_in::watch([&] {
    ++looks;
    EXPECT_TRUE(is_zero(tail) || same_bytes(body, sent(body.size())));
    EXPECT_TRUE(tail.back() == 0 || same_bytes(tail, sent(tail.size())));
    EXPECT_TRUE(is_zero(short_write) || tail.back() == 1);
    EXPECT_TRUE(std::ranges::is_sorted(short_write, std::greater()));
  });
  write(whole.piece(0, kBlock));
  write(whole.piece(kBlock, kShort));
  for (int left = 2; left > 0; --left) EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  stand_in::reset();
  EXPECT_TRUE(same_bytes(whole.bytes.first(kBlock + kShort), sent(kBlock + kShort)));
  EXPECT_GT(looks, kShort / 8);
}

TEST_F(Gpu, HasItsDataBeforeAFlagInOtherMemoryOrACompletion) {
  const Region shareable(hca_b, 4096, MemoryKind::kShareable);
  const Bytes host_flag = Bytes(memory_b.bytes).first(8);
  std::atomic<int> looks = 0;
  stand_in::watch([&] {
    if (same_bytes(whole.bytes.first(kBlock), sent(kBlock))) return;
    ++looks;
    EXPECT_TRUE(is_zero(pieces.bytes.first(8)) && is_zero(host_flag) && is_zero(shareable.bytes));
  });
  stand_in::stall(0, true);
  ASSERT_EQ(b.receive({}), 0);
  write(whole.piece(0, kBlock));
  for (const ibv_sge& flag : {memory_b.piece(0, 8), pieces.piece(0, 8), shareable.piece(0, 8)}) {
    write(flag);
  }
  ASSERT_EQ(a.post(IBV_WR_SEND, {}), 0);
  ASSERT_TRUE(gpu_gets_a_copy());
  EXPECT_FALSE(has_completion(a.send_cq) || has_completion(b.receive_cq));
  stand_in::stall(0, false);
  EXPECT_EQ(b.next_receive().status, IBV_WC_SUCCESS);
  stand_in::reset();
  EXPECT_GT(looks, 0);
  for (const Bytes flag : {Bytes(pieces.bytes), host_flag, Bytes(shareable.bytes)}) {
    EXPECT_TRUE(same_bytes(flag.first(8), sent(8)));
  }
}

// The other client works for many times as long as the peer would wait for a dead node.
TEST_F(Gpu, ThatStallsLooksLikeAReceiverThatIsNotReadyAndHarmsNoOtherClient) {
  const TwoNodes other;
  Traffic others(other.hca_a, other.hca_b, 1);
  constexpr LinkOptions kImpatient{.timeout = 15, .retry_count = 1};  // It waits for 0.27 s.
  RcQp writer(hca_a);
  RcQp written_to(hca_b);
  connect(writer, written_to, kImpatient);
  RcQp reader(hca_a);
  RcQp read_from(hca_b);
  connect(reader, read_from, kImpatient);
  const Memory read_into(hca_a, kBlock);
  fill_random(whole.bytes.last(kBlock), 3);

  stand_in::stall(0, true);
  constexpr int kWrites = 16;  // More than the staging ring holds.
  for (int count = 0; count < kWrites; ++count) {
    ASSERT_EQ(writer.post(IBV_WR_RDMA_WRITE, memory_a.whole(), whole.piece(0, 1 << 20)), 0);
  }
  ASSERT_EQ(reader.post(IBV_WR_RDMA_READ, read_into.whole(), whole.piece(kPiece - kBlock, kBlock)),
            0);
  ASSERT_TRUE(gpu_gets_a_copy());
  for (const Nanos end = monotonic_now() + 2s; monotonic_now() < end;) others.run(1, 20, kBlock);
  EXPECT_FALSE(has_completion(writer.send_cq) || has_completion(reader.send_cq));
  EXPECT_TRUE(is_zero(whole.bytes.first(1 << 20)));

  stand_in::stall(0, false);
  for (int count = 0; count < kWrites; ++count) {
    ASSERT_EQ(writer.next_send().status, IBV_WC_SUCCESS);
  }
  ASSERT_EQ(reader.next_send().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(whole.bytes.first(1 << 20), memory_a.bytes));
  EXPECT_TRUE(same_bytes(read_into.bytes, whole.bytes.last(kBlock)));
}

// So little work leaves the client's batches far from full.
TEST_F(Gpu, ThatStallsUnderOneShortWriteAndOneReadIsNoDeadPeerEither) {
  RcQp requester(hca_a);
  RcQp responder(hca_b);
  connect(requester, responder, {.timeout = 15, .retry_count = 1});
  stand_in::stall(0, true);
  ASSERT_EQ(requester.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 8), whole.piece(0, 8)), 0);
  ASSERT_EQ(requester.post(IBV_WR_RDMA_READ, memory_a.piece(8, 8), whole.piece(0, 8)), 0);
  for (const Nanos end = monotonic_now() + 1s; monotonic_now() < end;) {
    ASSERT_FALSE(has_completion(requester.send_cq));
  }
  stand_in::stall(0, false);
  for (int left = 2; left > 0; --left) EXPECT_EQ(requester.next_send().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(sent(16).last(8), sent(8)));
}

TEST_F(Gpu, ThatFailsFailsTheQpAndShowsNoLaterFlag) {
  stand_in::fail_at(whole.address(kBlock / 2));
  testing::internal::CaptureStderr();
  write(whole.piece(0, kBlock));
  write(memory_b.piece(0, 8));
  write(pieces.piece(0, 8));
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  for (int left = 2; left > 0; --left) EXPECT_EQ(a.next_send().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_TRUE(is_zero(whole.bytes.subspan(kBlock - 64)));
  EXPECT_TRUE(is_zero(memory_b.bytes) && is_zero(pieces.bytes));

  // The error stays with that GPU, and the other still works.
  RcQp next_a(hca_a);
  RcQp next_b(hca_b);
  connect(next_a, next_b);
  ASSERT_EQ(next_b.post(IBV_WR_RDMA_READ, pieces.piece(0, kBlock), memory_a.piece(0, kBlock)), 0);
  EXPECT_EQ(next_b.next_send().status, IBV_WC_SUCCESS);
  ASSERT_EQ(next_b.post(IBV_WR_RDMA_WRITE, whole.piece(0, 4096), memory_a.piece(0, 4096)), 0);
  EXPECT_EQ(next_b.next_send().status, IBV_WC_LOC_PROT_ERR);
}

TEST_F(Gpu, MemoryThatIsUnmappedWhileRegisteredFailsOnlyTheWriteThatMeetsIt) {
  ASSERT_EQ(cuda::cuMemUnmap(pieces.address(kPiece), kPiece), cuda::kSuccess);
  write(pieces.piece(0, kBlock));
  write(pieces.piece(kPiece - kBlock / 2, kBlock));
  write(pieces.piece(2 * kPiece, 8));
  for (const ibv_wc_status due : {IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_EQ(a.next_send().status, due);
  }
  EXPECT_TRUE(same_bytes(pieces.bytes.first(kBlock), sent(kBlock)));
  EXPECT_TRUE(is_zero(pieces.bytes.subspan(kPiece)));
}

// The second mapping is replaced by host memory while its first registration still exists.
TEST_F(Gpu, AddressesThatBecomeHostMemoryAreCopiedAsSuchEvenInOneRunWithTheGpus) {
  void* const reused = pointer_to(pieces.address(kPiece));
  ASSERT_EQ(cuda::cuMemUnmap(pieces.address(kPiece), kPiece), cuda::kSuccess);
  ASSERT_EQ(mprotect(reused, kPiece, PROT_READ | PROT_WRITE), 0);
  const Handle<ibv_mr> host(ibv_reg_mr(hca_b.pd.get(), reused, kPiece, kFullAccess), ibv_dereg_mr);
  ASSERT_NE(host, nullptr);
  std::array<ibv_sge, 2> halves{pieces.piece(kPiece - 1500, 1500),
                                ibv_sge{pieces.address(kPiece), 1500, host->lkey}};
  ibv_recv_wr request{.sg_list = halves.data(), .num_sge = 2};
  ibv_recv_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_recv(b.qp.get(), &request, &bad), 0);
  ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(0, 3000)), 0);
  ASSERT_EQ(b.next_receive().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(pieces.bytes.subspan(kPiece - 1500, 1500), sent(1500)));
  EXPECT_TRUE(same_bytes({static_cast<uint8_t*>(reused), 1500}, sent(3000).last(1500)));
}

TEST_F(Gpu, DeregistrationWaitsForCopiesInFlightAndThenHoldsNothingOfCuda) {
  pieces.mr.reset();
  stand_in::stall(0, true);
  const ibv_sge target = whole.piece(0, 1 << 20);
  for (int count = 0; count < 8; ++count) write(target);
  ASSERT_TRUE(gpu_gets_a_copy());
  std::future<void> deregistered = std::async(std::launch::async, [&] { whole.mr.reset(); });
  EXPECT_EQ(deregistered.wait_for(100ms), std::future_status::timeout);
  stand_in::stall(0, false);
  deregistered.get();
  const stand_in::Counts after = stand_in::counts();
  EXPECT_EQ(after.streams + after.pinned_areas, 0);
  write(target);  // The other eight may all have come before the deregistration.
  ibv_wc_status status = IBV_WC_SUCCESS;
  for (int count = 0; count < 9 && status == IBV_WC_SUCCESS; ++count) status = a.next_send().status;
  EXPECT_EQ(status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(stand_in::counts().copies, after.copies);
}

TEST_F(Gpu, TheRingStaysPinnedWhenTheFirstContextHasNoRegionLeft) {
  whole.mr.reset();
  EXPECT_EQ(written(pieces.piece(0, kBlock)), IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(pieces.bytes.first(kBlock), sent(kBlock)));
}

TEST_F(Gpu, ARegionCanBeChangedToAndFromGpuMemory) {
  const auto move_to = [&](uint64_t address, int access) {
    return ibv_rereg_mr(whole.mr.get(),
                        IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, nullptr,
                        pointer_to(address), kBlock, access);
  };
  const auto is_written = [&](uint64_t address, Bytes contents) {
    return written({address, kBlock, whole.mr->rkey}) == IBV_WC_SUCCESS &&
           same_bytes(contents.first(kBlock), sent(kBlock));
  };
  pieces.mr.reset();
  ASSERT_NE(move_to(pieces.address(), IBV_ACCESS_REMOTE_WRITE), 0);  // The daemon refuses that.
  EXPECT_EQ(stand_in::counts().streams, 1);
  EXPECT_TRUE(is_written(whole.address(), whole.bytes));
  ASSERT_EQ(move_to(memory_b.address(), kFullAccess), 0);
  EXPECT_EQ(stand_in::counts().streams, 0);
  EXPECT_TRUE(is_written(memory_b.address(), memory_b.bytes));
  ASSERT_EQ(move_to(pieces.address(kPiece - 8), kFullAccess), 0);
  ASSERT_EQ(move_to(pieces.address(kPiece), kFullAccess), 0);
  EXPECT_TRUE(is_written(pieces.address(kPiece), pieces.bytes.subspan(kPiece)));
  whole.mr.reset();
  EXPECT_EQ(stand_in::counts().streams, 0);
}

TEST_F(Gpu, ADmaBufIsRegisteredByItsDevicePointerAndOfferedToUcxButNotToNccl) {
  const auto error_of = [&](size_t bytes, uint64_t iova, int fd, int access) {
    return ibv_reg_dmabuf_mr(hca_b.pd.get(), 0, bytes, iova, fd, access) == nullptr ? errno : 0;
  };
  const Fd file(memfd_create("dma-buf", MFD_CLOEXEC));
  testing::internal::CaptureStderr();
  EXPECT_EQ(error_of(4096, 0, -1, kFullAccess), EBADF);  // As UCX asks.
  EXPECT_EQ(error_of(0, 0, -1, 0), EOPNOTSUPP);          // As NCCL asks.
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  testing::internal::CaptureStderr();
  EXPECT_EQ(error_of(4096, 0, file.get(), kFullAccess), EINVAL);
  EXPECT_EQ(error_of(4096, memory_b.address(), file.get(), kFullAccess), EINVAL);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("its CUDA pointer as the IOVA"));

  whole.mr.reset(ibv_reg_dmabuf_mr(hca_b.pd.get(), 4096, kBlock, whole.address(4096), file.get(),
                                   kFullAccess));
  ASSERT_NE(whole.mr, nullptr);
  EXPECT_EQ(written(whole.piece(4096, kBlock)), IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(whole.bytes.subspan(4096, kBlock), sent(kBlock)));
}

TEST_F(Gpu, RefusesAtomicsAndReduceKeys) {
  testing::internal::CaptureStderr();
  uint32_t key = 0;
  EXPECT_EQ(braid_reduce_key(whole.mr.get(), BRAID_REDUCE_SUM, BRAID_INT32, &key), EOPNOTSUPP);
  ASSERT_EQ(a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, memory_a.piece(0, 8), whole.piece(0, 8)), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("GPU memory can have no reduce key"),
                             HasSubstr("atomic or reduction on GPU memory is refused")));
  EXPECT_TRUE(is_zero(whole.bytes));
}

TEST_F(Gpu, RefusesARangeThatItsGpuCannotUseWhole) {
  pieces.mr.reset();
  const cuda::AccessDesc read_only{{.id = 1}, cuda::kMemAccessFlagsProtRead};
  ASSERT_EQ(cuda::cuMemSetAccess(pieces.address(kPiece), kPiece, &read_only, 1), cuda::kSuccess);
  expect_refusal(pieces.address(), 2 * kPiece, "may not write");
  expect_refusal(pieces.address(2 * kPiece), kPiece + 1, "not allocated or not mapped");
  EXPECT_EQ(stand_in::counts().streams, 1);
  pieces.mr.reset(ibv_reg_mr(hca_b.pd.get(), pointer_to(pieces.address()), 2 * kPiece, 0));
  EXPECT_NE(pieces.mr, nullptr);
}

// As with real CUDA, only a process that has no GPU memory registered may fork a child that has.
TEST(GpuClient, ThatClosesItsDeviceGivesBackWhatItsRegionsHeld) {
  const std::string socket = Lab::shared().socket(1);
  const auto close_with_a_region = [&] {
    const GpuMemoryAllowed allowed;
    Hca hca(socket);
    const Region region(hca, kBlock, MemoryKind::kGpu);
    const RcQp qp(hca);
    const uint64_t streams = stand_in::counts().streams;
    hca.context.reset();
    _exit(streams == 1 && stand_in::counts().streams + stand_in::counts().pinned_areas == 0 ? 0
                                                                                            : 1);
  };
  EXPECT_EXIT(close_with_a_region(), testing::ExitedWithCode(0), "");
}

TEST(GpuClient, ThatIsKilledWithCopiesInFlightLeavesNothingInTheDaemon) {
  const Lab& lab = Lab::shared();
  const std::array sockets{lab.socket(0), lab.socket(1)};
  const auto die_while_stalled = [&] {
    const GpuMemoryAllowed allowed;
    const Hca here(sockets[0]);
    const Hca there(sockets[1]);
    const Region source(here, kPiece, MemoryKind::kGpuPieces);
    const Region target(there, kPiece, MemoryKind::kGpu);
    RcQp a(here);
    RcQp b(there);
    connect(a, b);
    stand_in::stall(0, true);
    a.post(IBV_WR_RDMA_WRITE, source.piece(0, kPiece), target.piece(0, kPiece));
    b.post(IBV_WR_RDMA_WRITE, target.piece(0, kPiece), source.piece(0, kPiece));
    if (gpu_gets_a_copy()) raise(SIGKILL);
  };
  EXPECT_EXIT(die_while_stalled(), testing::KilledBySignal(SIGKILL), "");
  for (const int node : {0, 1}) {
    EXPECT_TRUE(eventually([&] { return lab.device(node).at("client_count") == 0; }));
  }
  const TwoNodes next;
  EXPECT_NO_THROW(Traffic(next.hca_a, next.hca_b, 1).run(1, 20, kBlock));
}

// In a child, since a process explains each refusal only once.
TEST(GpuClient, WithoutTheFlagIsRefusedInWordsThatNameTheFlag) {
  const std::string socket = Lab::shared().socket(0);
  const auto attempt = [&] {
    const Hca hca(socket);
    const GpuBuffer buffer(0, 4096, false);
    _exit(ibv_reg_mr(hca.pd.get(), pointer_to(buffer.address()), 8, 0) != nullptr ? 0 : errno);
  };
  EXPECT_EXIT(attempt(), testing::ExitedWithCode(EFAULT), HasSubstr("braid run --gpu-memory"));
}

// The stand-in's rates mean nothing, so the ratio that is asked for is none, or an impossible one.
TEST(GpuCheck, PassesOnTheStandInUnlessTheRateIsTooLow) {
  const Lab& lab = Lab::shared();
  const auto check = [&](const char* blocks, const char* least_ratio) {
    const std::filesystem::path build = program_directory().parent_path();
    return run({built("braid"), "lab", "exec", "--gpu-memory", "0", "--",
                build / "perf/gpu_memory/braid-gpu-check", lab.socket(0), lab.socket(1), blocks,
                least_ratio},
               {{"BRAID_LAB", lab.scratch / "lab"}, {"LD_LIBRARY_PATH", build / "test/cuda"}});
  };
  const Result result = check("100", "0");
  EXPECT_TRUE(succeeded(result));
  EXPECT_THAT(result.out,
              testing::AllOf(HasSubstr("stand-in 1 (GPU 1)"), HasSubstr("a kernel spun"),
                             HasSubstr("TCP, staged by the program")));
  const Result too_slow = check("10", "1000");
  EXPECT_EQ(too_slow.status, 1);
  EXPECT_THAT(too_slow.err, HasSubstr("that is less than 1000"));
}

}  // namespace
}  // namespace braid::test
