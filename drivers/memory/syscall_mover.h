#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "drivers/memory/cpu_mover.h"
#include "drivers/os/bare/fd.h"

namespace braid {

/// Moves any of another process's memory, with one system call for each run of loads or stores.
class SyscallMover final : public CpuMover {
 public:
  enum class Route : uint8_t {
    kCrossMemoryAttach,  // process_vm_readv and process_vm_writev.
    kMemoryFile,         // The process's own /proc/self/mem: slower, but it needs no privilege.
  };

  /// The order in which other processors see the plain stores of one processor.
  enum class StoreOrder : uint8_t {
    kProgramOrder,  // The order of the instructions, as on x86.
    kWeak,          // Any order, unless a fence is between the stores, as on Arm.
  };

#ifdef __x86_64__
  static constexpr StoreOrder kNativeStoreOrder = StoreOrder::kProgramOrder;
#else
  static constexpr StoreOrder kNativeStoreOrder = StoreOrder::kWeak;
#endif

  /// The bytes that each route has carried, in both directions.
  struct Traffic {
    uint64_t cross_memory_attach = 0;
    uint64_t memory_file = 0;
  };

  /// The first route falls back on the second, for a process whose main thread has ended, that has
  /// given up its privileges, or that has no channel::Anchor at `anchor`. `anchor` may be zero only
  /// for this process.
  SyscallMover(Route route, pid_t pid, Fd memory_file, std::mutex* atomics = nullptr,
               uint64_t anchor = 0, StoreOrder store_order = kNativeStoreOrder);

  /// Whether it is some process's /proc/PID/mem. Any other file could block for ever, or do for us
  /// what it would not do for whoever opened it.
  static bool is_memory_file(int fd);

  Route route() const { return route_; }

  /// For the thread that makes the copies.
  const Traffic& traffic() const { return traffic_; }

  /// A copy has failed because the process has ended, or has become another program.
  bool is_gone() const { return gone_; }

  /// Asks the kernel whether the process has gone. For any thread. Given a memory file, it never
  /// waits for the process's memory-map lock.
  bool is_found_gone() const;

  /// Whether either route works, tried on an address that the process says is readable.
  bool can_read(uint64_t address);

  size_t perform(std::span<const Copy> copies) override;

 private:
  size_t perform_run(std::span<const Copy> copies, size_t& attempted);
  bool needs_fences(const Copy& copy) const;
  bool perform_fenced(const Copy& copy);
  size_t perform_reductions(std::span<const Copy> copies, size_t& attempted);
  void add(const Copy& copy);
  std::optional<size_t> transfer_by_pid(bool store);
  size_t transfer_by_file(bool store);

  Route route_;
  const pid_t pid_;
  const Fd memory_file_;
  const uint64_t anchor_;
  const StoreOrder store_order_;
  uint8_t anchor_byte_ = 0;
  bool gone_ = false;
  Traffic traffic_;

  // The kernel pins pages once for each remote element, and copies once for each local element, in
  // order. So remote elements are merged for speed, and local ones never, to keep stores in order.
  // The first of each is the anchor's.
  std::vector<iovec> local_;
  std::vector<iovec> remote_;

  // A run of reductions: what is in memory, and the copies that fetch it and put it back.
  std::vector<uint8_t> totals_;
  std::vector<Copy> moves_;
};

}  // namespace braid
