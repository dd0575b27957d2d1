#include "test/failure/soak_client.h"

#include <absl/cleanup/cleanup.h>
#include <sys/mman.h>

#include <csignal>
#include <future>
#include <thread>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/signals.h"
#include "drivers/os/system.h"

namespace braid::test {
namespace {

MemoryKind any_kind(Dice& dice) {
  using enum MemoryKind;
  return dice.one_of({kOrdinary, kOrdinary, kShareable, kGpu, kGpuPieces});
}

void run_any(Traffic& traffic, Dice& dice) {
  const uint32_t longest = dice.one_of({64, 4 << 10, 64 << 10, 256 << 10, 2 << 20});
  const MemoryKinds kinds{any_kind(dice), any_kind(dice)};
  traffic.run(dice.seed(), longest > (256 << 10) ? 12 : 20 + dice.below(300), longest, kinds);
}

// The responder's QP or its region goes in mid-transfer. Its peer must see successes, one error,
// and then flushes, and no byte may land in a region that has been deregistered.
void lose_a_peer(const Hca& here, const Hca& there, Dice& dice) {
  constexpr uint64_t kRequests = 16;
  constexpr uint32_t kBytes = 128 << 10;
  const Region local(here, kBytes, any_kind(dice));
  Region remote(there, kBytes, any_kind(dice));
  const ibv_sge target = remote.piece(0, kBytes);
  const bool loses_region = dice.below(2) == 0;
  std::vector<uint8_t> marked(kBytes);
  fill_random(marked, dice.seed());
  RcQp requester(here);
  RcQp responder(there);
  connect(requester, responder,
          loses_region ? LinkOptions{} : LinkOptions{.timeout = 14, .retry_count = 1});
  std::array<ibv_wr_opcode, kRequests> opcodes{};
  for (uint64_t id = 0; id < kRequests; ++id) {
    if (id == kRequests - 1) {
      std::this_thread::sleep_for(dice.below(20) * 1ms);
      loses_region ? remote.mr.reset() : responder.qp.reset();
      std::memcpy(remote.bytes.data(), marked.data(), kBytes);
    }
    opcodes[id] = dice.one_of({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ});
    if (const int error = requester.post(opcodes[id], local.piece(0, kBytes), target)) {
      throw_errno("post", error);
    }
  }

  bool failed = false;
  for (uint64_t id = 0; id < kRequests; ++id) {
    ibv_wc completion{};
    if (!eventually([&] { return ibv_poll_cq(requester.send_cq.get(), 1, &completion) == 1; })) {
      throw std::runtime_error("a QP whose peer has gone is stuck");
    }
    const bool may_succeed = id < kRequests - 1 && completion.status == IBV_WC_SUCCESS;
    // An acknowledged read gets one NAK. If that is lost, an echo tells of the error but not its
    // cause.
    const bool nak_lost =
        loses_region && opcodes[id] == IBV_WR_RDMA_READ && completion.status == IBV_WC_REM_OP_ERR;
    const ibv_wc_status due = failed         ? IBV_WC_WR_FLUSH_ERR
                              : may_succeed  ? IBV_WC_SUCCESS
                              : nak_lost     ? IBV_WC_REM_OP_ERR
                              : loses_region ? IBV_WC_REM_ACCESS_ERR
                                             : IBV_WC_RETRY_EXC_ERR;
    if (completion.wr_id != id || completion.status != due) {
      throw std::runtime_error(format("with its peer gone, request {} ended in place {} with: {}",
                                      completion.wr_id, id, ibv_wc_status_str(completion.status)));
    }
    failed = due != IBV_WC_SUCCESS;
  }
  if (!same_bytes(remote.bytes, marked)) throw std::runtime_error("a copy landed too late");
}

// Registers fresh memory, private or shared, and has the peer write the region's last bytes.
void use_large_region(const Hca& here, const Hca& there, uint64_t seed) {
  Dice dice(seed);
  const size_t host_bytes = sysconf(_SC_PHYS_PAGES) * getpagesize();
  const size_t bytes = std::min<size_t>(dice.one_of({64, 256, 1024}) << 20, host_bytes / 16);
  const Fd file(dice.below(2) == 0 ? memfd_create("large", MFD_CLOEXEC) : -1);
  if (file) checked(ftruncate(file.get(), bytes), "ftruncate");
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.get(), 0);
  if (pages == MAP_FAILED) throw_errno("mmap");
  const absl::Cleanup unmap = [&] { munmap(pages, bytes); };
  const Handle<ibv_mr> mr(ibv_reg_mr(here.pd.get(), pages, bytes, kFullAccess), ibv_dereg_mr);
  if (mr == nullptr) throw_errno("ibv_reg_mr");

  Memory source(there, 16 << 10);
  fill_random(source.bytes, dice.seed());
  const Bytes end = Bytes(static_cast<uint8_t*>(pages), bytes).last(source.bytes.size());
  RcQp requester(there);
  RcQp responder(here);
  connect(requester, responder);
  const ibv_sge target{reinterpret_cast<uint64_t>(end.data()), 0, mr->rkey};
  if (requester.post(IBV_WR_RDMA_WRITE, source.whole(), target) != 0 ||
      requester.next_send().status != IBV_WC_SUCCESS || !same_bytes(end, source.bytes)) {
    throw std::runtime_error(format("a write to a region of {} MiB went wrong", bytes >> 20));
  }
}

}  // namespace

Traffic::Totals visit(uint64_t seed, const Sockets& sockets) {
  const GpuMemoryAllowed allowed;
  Dice dice(seed);
  const uint32_t node = dice.below(2);
  const Hca here(sockets[node]);
  const Hca there(sockets[dice.below(8) == 0 ? node : 1 - node]);
  const LinkOptions options{.mtu = dice.one_of({IBV_MTU_512, IBV_MTU_1024, IBV_MTU_4096}),
                            .psn = dice.one_of({dice.below(1 << 24), 0xfffff0U})};
  Traffic traffic(here, there, 1 + dice.below(3), options);
  const auto large_region = [&, own_seed = dice.seed(), wanted = dice.below(8) == 0] {
    if (wanted) use_large_region(here, there, own_seed);
  };
  std::future<void> meanwhile = std::async(std::launch::async, large_region);
  for (uint32_t left = 1 + dice.below(2); left > 0; --left) {
    if (dice.below(4) == 0) lose_a_peer(here, there, dice);
    run_any(traffic, dice);
  }
  meanwhile.get();
  return traffic.totals;
}

Traffic::Totals reside(uint64_t seed, const Sockets& sockets) {
  const StopSignals signals;
  sigset_t rest;
  sigemptyset(&rest);
  sigaddset(&rest, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &rest, nullptr);
  const GpuMemoryAllowed allowed;
  Dice dice(seed);
  const Hca here(sockets[0]);
  const Hca there(sockets[1]);
  Traffic traffic(here, there, 2);
  fmt::print(stderr, "connected\n");
  while (!signals.interrupt(0s)) {
    run_any(traffic, dice);
    if (const timespec no_wait{}; sigtimedwait(&rest, nullptr, &no_wait) > 0) raise(SIGSTOP);
  }
  return traffic.totals;
}

}  // namespace braid::test
