#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace braid::preload {

/// Whole pages of this process's address space.
struct Pages {
  Pages() = default;

  /// `address` is the start of a page.
  Pages(const void* address, size_t bytes);

  uintptr_t start = 0;
  uintptr_t end = 0;
};

/// A memfd that this library has opened. The program may close the descriptor and reuse its number
/// at any time, so the number counts as ours only while it leads to this inode.
struct HeldFile {
  bool operator==(const HeldFile&) const = default;

  int fd = 0;
  dev_t device = 0;
  ino_t inode = 0;
};

/// The memfds behind this process's anonymous shared memory, and where each is mapped. A memfd is
/// closed when its last page is unmapped, since the descriptor would keep its memory allocated.
///
/// A memfd may be closed too early, as when the table is full: that only sends later registrations
/// by a slower route. Any thread may call, and so may malloc or a signal handler.
class HeldFiles {
 public:
  static constexpr size_t kMaxRanges = 4096;

  bool empty() const { return count_.load(std::memory_order_relaxed) == 0; }

  /// Records that `pages` are a mapping of `file`, which this table then owns.
  void add(Pages pages, const HeldFile& file);

  /// Records that `pages` no longer hold what they did.
  void remove(Pages pages);

  /// As remove(), but leaves the file of the first page open, and returns it for a later add().
  std::optional<HeldFile> take(Pages pages);

  /// For the child of a fork. It closes the files whose mappings MADV_DONTFORK has kept from the
  /// child; CUDA gives that advice for pinned memory.
  void after_fork();

 private:
  struct Range {
    Pages pages;
    HeldFile file;
  };

  std::span<Range> ranges() { return std::span(ranges_).first(count_); }
  void append(const Range& range);
  void erase(size_t index, const std::optional<HeldFile>& kept_open);
  void cut_out(Pages pages, const std::optional<HeldFile>& kept_open);
  void close_if_unmapped(const HeldFile& file);

  // Nothing is allocated and no other lock is taken under it.
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  std::atomic<size_t> count_ = 0;
  std::array<Range, kMaxRanges> ranges_{};  // In no order, and never overlapping.
};

}  // namespace braid::preload
