#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "drivers/os/fd.h"
#include "transport/message/copy.h"

namespace braid {

/// Another process's memory, reached directly where it is mapped, and otherwise with one system
/// call for each run of loads or stores.
class ProcessMemory final : public MemorySpace {
 public:
  enum class Route : uint8_t {
    kCrossMemoryAttach,  // process_vm_readv and process_vm_writev.
    kMemoryFile,         // The process's own /proc/self/mem: slower, but it needs no privilege.
  };

  /// The first route falls back on the second, for a process whose main thread has ended or that
  /// has given up its privileges.
  /// Each atomic operation holds `atomics`, if other threads make them too.
  ProcessMemory(Route route, pid_t pid, Fd memory_file, std::mutex* atomics = nullptr);

  Route route() const { return route_; }

  /// A copy has failed because the process has ended, or has become another program.
  bool is_gone() const { return gone_; }

  /// Whether either route works, tried on an address that the process says is readable.
  bool can_read(uint64_t address);

  size_t perform(std::span<const Copy> copies) override;

 private:
  size_t perform_run(std::span<const Copy> copies, size_t& attempted);
  bool perform_atomic(const Copy& copy);
  void add(const Copy& copy);
  size_t transfer(bool store);

  std::atomic<Route> route_;  // The control thread reads it.
  const pid_t pid_;
  const Fd memory_file_;
  std::mutex* const atomics_;
  bool gone_ = false;

  // The kernel pins pages once for each remote element, and copies once for each local element, in
  // order. So remote elements are merged for speed, and local ones never, to keep stores in order.
  std::vector<iovec> local_;
  std::vector<iovec> remote_;
};

}  // namespace braid
