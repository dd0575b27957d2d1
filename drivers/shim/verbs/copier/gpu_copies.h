#pragma once

#include <pthread.h>

#include <array>
#include <span>

#include "drivers/shim/verbs/copier/host_copies.h"
#include "drivers/shim/verbs/gpu/allocation_table.h"
#include "transport/base/list.h"

namespace braid::shim {

/// Makes one copier's staged copies to and from GPU memory, and owns the streams that they need.
class GpuCopies {
 public:
  static constexpr size_t kMaxContexts = 32;

  /// `ring` is the whole of the staging ring's file. Both arguments outlive this object.
  GpuCopies(const AllocationTable& allocations, MutableBytes ring)
      : allocations_(allocations), ring_(ring) {}
  ~GpuCopies();

  /// How many of the first copies touch no GPU memory. Any thread may ask.
  size_t count_for_host(std::span<const channel::StagedCopy> copies) const;

  /// Makes or fails at least the first of the copies, which touches GPU memory. None is still under
  /// way when this returns, so later copies to any memory follow them. Only the copier's thread may
  /// call it, because it changes the thread's state in the driver, and may wait for ever.
  Copied make(std::span<const channel::StagedCopy> copies, HostCopies& host);

  // GpuMemory calls these, one at a time. The ring is pinned while any slot has a stream.

  /// Gives the slot a stream in the context, unless it has one. Returns an errno, having said why.
  int open(const GpuDriver& driver, size_t slot, GpuContext context);
  void close(size_t slot);

  Link<GpuCopies> link{this};

 private:
  struct Slot {
    pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER;  // Held to use or to change the stream.
    GpuStream stream{};                                  // With a null context if there is none.
  };

  GpuContext context_of(const channel::StagedCopy& copy) const;
  Copied make_group(std::span<const channel::StagedCopy> copies, GpuContext context);
  Copied make_in_parts(const channel::StagedCopy& copy, HostCopies& host);
  bool map_gathered();
  int pin(GpuContext context);
  void unpin();

  const AllocationTable& allocations_;
  const MutableBytes ring_;
  const GpuDriver* driver_ = nullptr;  // These two change only while no slot has a stream.
  MutableBytes gathered_;
  GpuContext pinned_in_ = nullptr;
  size_t streams_ = 0;
  std::array<Slot, kMaxContexts> slots_;
};

}  // namespace braid::shim
