#include "drivers/shim/preload/held_files.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "drivers/shim/common/support.h"

namespace braid::preload {
namespace {

class NoSignals {
 public:
  NoSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  NoSignals(const NoSignals&) = delete;
  NoSignals& operator=(const NoSignals&) = delete;
  ~NoSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

/// Holds the mutex where neither a signal handler that maps memory nor a cancellation can find it
/// held.
struct CriticalSection {
  explicit CriticalSection(pthread_mutex_t& mutex) : lock(mutex) {}

  NoSignals no_signals;
  shim::NoCancellation no_cancellation;
  shim::Lock lock;
};

bool is_mapped(Pages pages) {
  return msync(reinterpret_cast<void*>(pages.start), pages.end - pages.start, MS_ASYNC) == 0;
}

}  // namespace

Pages::Pages(const void* address, size_t bytes)
    : start(reinterpret_cast<uintptr_t>(address)),
      end(start + bytes + (-bytes % static_cast<size_t>(getpagesize()))) {}

void HeldFiles::add(Pages pages, const HeldFile& file) {
  const CriticalSection section(mutex_);
  cut_out(pages, file);
  if (pages.start < pages.end) append({pages, file});
  close_if_unmapped(file);
}

void HeldFiles::remove(Pages pages) {
  if (empty()) return;
  const CriticalSection section(mutex_);
  cut_out(pages, std::nullopt);
}

std::optional<HeldFile> HeldFiles::take(Pages pages) {
  if (empty()) return std::nullopt;
  const CriticalSection section(mutex_);
  std::optional<HeldFile> file;
  for (const Range& range : ranges()) {
    if (range.pages.start <= pages.start && pages.start < range.pages.end) file = range.file;
  }
  cut_out(pages, file);
  return file;
}

// The mutex is not taken across the fork, since malloc's own fork handler could then wait for a
// thread that waits for the mutex. So a range may be half written, which is harmless: no descriptor
// is closed without a look at its inode.
void HeldFiles::after_fork() {
  mutex_ = PTHREAD_MUTEX_INITIALIZER;
  const CriticalSection section(mutex_);
  for (size_t index = count_; index-- > 0;) {
    if (!is_mapped(ranges_[index].pages)) erase(index, std::nullopt);
  }
}

void HeldFiles::append(const Range& range) {
  if (count_ == kMaxRanges) return;
  ranges_[count_] = range;
  ++count_;
}

void HeldFiles::erase(size_t index, const std::optional<HeldFile>& kept_open) {
  const HeldFile file = ranges_[index].file;
  ranges_[index] = ranges().back();
  --count_;
  if (file != kept_open) close_if_unmapped(file);
}

// Backwards, so that the ranges which append() and erase() move have been dealt with.
void HeldFiles::cut_out(Pages pages, const std::optional<HeldFile>& kept_open) {
  if (pages.end <= pages.start) return;
  for (size_t index = count_; index-- > 0;) {
    Range& range = ranges_[index];
    if (range.pages.end <= pages.start || pages.end <= range.pages.start) continue;
    Range above = range;
    above.pages.start = pages.end;
    const bool keeps_above = pages.end < range.pages.end;
    if (range.pages.start < pages.start) {
      range.pages.end = pages.start;
      if (keeps_above) append(above);
    } else if (keeps_above) {
      range = above;
    } else {
      erase(index, kept_open);
    }
  }
}

void HeldFiles::close_if_unmapped(const HeldFile& file) {
  if (std::ranges::find(ranges(), file, &Range::file) != ranges().end()) return;
  struct stat status{};
  if (fstat(file.fd, &status) == 0 && status.st_dev == file.device && status.st_ino == file.inode) {
    close(file.fd);
  }
}

}  // namespace braid::preload
