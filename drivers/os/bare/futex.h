// Waiting on a word that processes share.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

#include "transport/base/time.h"

namespace braid {

/// Returns at once unless the word holds `expected`. `limit` is below a second.
inline void futex_wait(std::atomic<uint32_t>& word, uint32_t expected, Nanos limit) {
  const timespec timeout{0, limit.count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, expected, &timeout);
}

inline void futex_wait(std::atomic<uint32_t>& word, uint32_t expected) {
  syscall(SYS_futex, &word, FUTEX_WAIT, expected, nullptr);
}

inline void futex_wake_all(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

}  // namespace braid
