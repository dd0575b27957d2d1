#pragma once

#include <sys/uio.h>

#include <array>
#include <climits>
#include <span>

#include "drivers/channel/staging.h"
#include "drivers/shim/verbs/copier/copied.h"

namespace braid::shim {

/// Makes staged copies to and from the program's host memory.
///
/// The kernel moves the bytes, as reads and writes of the ring's file. So a page that is unmapped
/// or protected gives an error and not a signal, whatever handlers the program has. The kernel
/// takes twice as long over memory that is not cached, and is slower still over short pieces. So a
/// long copy, or many short ones, are first tried under a CopyGuard.
class HostCopies {
 public:
  // x86 shows the kernel's copies of separate pieces in order. Other processors need a fence, and
  // so a system call, for each store that must keep its place.
#ifdef __x86_64__
  static constexpr bool kShowsStoresInOrder = true;
#else
  static constexpr bool kShowsStoresInOrder = false;
#endif

  /// `ring` is a mapping of `file`. Both outlive this object.
  HostCopies(int file, uint8_t* ring, bool shows_stores_in_order = kShowsStoresInOrder)
      : file_(file), ring_(ring), shows_stores_in_order_(shows_stores_in_order) {}

  /// Makes or fails at least the first of the copies, and as many more as are cheaper together.
  Copied make(std::span<const channel::StagedCopy> copies);

  /// For a few bytes that are not in the ring. Returns whether all could be read.
  bool load_into(uint64_t address, MutableBytes into) const;

 private:
  bool needs_fences(const channel::StagedCopy& copy) const;
  size_t copy_directly(std::span<const channel::StagedCopy> copies) const;
  Copied transfer(std::span<const channel::StagedCopy> copies);
  Copied transfer_fenced(const channel::StagedCopy& store) const;
  size_t add_pieces(const channel::StagedCopy& copy, size_t count);
  Copied reduce(const channel::StagedCopy& copy) const;
  Copied apply_atomic(const channel::StagedCopy& copy) const;

  const int file_;
  uint8_t* const ring_;
  const bool shows_stores_in_order_;
  std::array<iovec, IOV_MAX> pieces_;  // Of the program's memory, for one system call.
};

}  // namespace braid::shim
