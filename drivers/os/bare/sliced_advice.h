#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>

namespace braid {

/// Gives madvise's `advice` for the range a slice at a time, and stops at the first error. Returns
/// that errno, or zero. `start` is the start of a page, and `slice_bytes` is whole pages.
///
/// One madvise holds the process's memory-map lock for reading until it has dealt with every page.
/// Any mmap in that process then waits for the lock, and every later reader waits behind the mmap,
/// as does a copier that takes a page fault. Slices bound that wait.
///
/// It also pauses every millisecond, because Linux lets a running reader take the lock again ahead
/// of a sleeping writer, until that writer has waited for 4 ms or more.
inline int advise_in_slices(void* start, size_t bytes, int advice, size_t slice_bytes) {
  constexpr int64_t kNanosBetweenPauses = 1'000'000;
  constexpr timespec kPause{0, 50'000};
  const auto now_ns = [] {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  };

  int64_t resumed_at = now_ns();
  for (size_t done = 0; done < bytes; done += slice_bytes) {
    if (now_ns() - resumed_at > kNanosBetweenPauses) {
      nanosleep(&kPause, nullptr);
      resumed_at = now_ns();
    }
    void* const slice = static_cast<uint8_t*>(start) + done;
    if (TEMP_FAILURE_RETRY(madvise(slice, std::min(slice_bytes, bytes - done), advice)) != 0) {
      return errno;
    }
  }
  return 0;
}

/// Faults the range in, as a read or a write of each page would. Returns madvise's errno, or zero.
inline int populate_in_slices(void* start, size_t bytes, bool writable) {
  constexpr size_t kSliceBytes = 256 << 10;  // About 100 us, where small pages must be zeroed.
  return advise_in_slices(start, bytes, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ,
                          kSliceBytes);
}

}  // namespace braid
