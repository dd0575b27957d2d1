// Shows, without a clock, that one thing does not wait for another that goes through many pages.
#pragma once

#include <sys/mman.h>

#include <functional>
#include <set>
#include <sstream>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::test {

/// Large enough that going through its pages takes milliseconds.
inline constexpr size_t kLargeBytes = 128 << 20;

/// Of the pages that a process has mapped and present. Reading these takes none of its locks.
struct ResidentBytes {
  explicit ResidentBytes(pid_t pid) {
    uint64_t size = 0;
    uint64_t resident = 0;
    std::istringstream(read_file(format("/proc/{}/statm", pid))) >> size >> resident >> shared;
    anonymous = (resident - shared) * getpagesize();
    shared *= getpagesize();
  }

  uint64_t anonymous = 0;
  uint64_t shared = 0;
};

/// kLargeBytes of private memory in small pages, none of them present yet.
struct FreshPages {
  FreshPages() {
    if (data == MAP_FAILED) throw_errno("mmap");
    madvise(data, kLargeBytes, MADV_NOHUGEPAGE);
  }
  FreshPages(const FreshPages&) = delete;
  FreshPages& operator=(const FreshPages&) = delete;
  ~FreshPages() { munmap(data, kLargeBytes); }

  void* const data =
      mmap(nullptr, kLargeBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

/// Repeats `step` until some page work `is_over`. `present` gives how much of the work's
/// kLargeBytes is present. True if steps ended at several stages in the middle of the work, which
/// a step that waits for the work cannot do.
inline bool goes_on_during_page_work(const std::function<void()>& step,
                                     const std::function<int64_t()>& present,
                                     const std::function<bool()>& is_over) {
  constexpr int64_t kStages = 16;
  std::set<int64_t> stages;
  while (!is_over()) {
    step();
    const int64_t stage = present() * kStages / static_cast<int64_t>(kLargeBytes);
    if (stage > 0 && stage < kStages - 1) stages.insert(stage);
  }
  return stages.size() >= 3;
}

/// On a busy machine, the page work may end before the steps get a core.
inline bool in_some_attempt(const std::function<bool()>& attempt) {
  for (int left = 100; left > 0; --left) {
    if (attempt()) return true;
  }
  return false;
}

}  // namespace braid::test
