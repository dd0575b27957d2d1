// What the shims use in place of the C++ runtime, which they must not need.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <memory>
#include <new>

#include "transport/base/time.h"

namespace braid::shim {

struct Dispose {
  template <class T>
  void operator()(T* object) const {
    object->~T();
    std::free(object);
  }
};

template <class T>
using Owned = std::unique_ptr<T, Dispose>;

/// Null when there is no memory. What T does not initialise is zero, and costs nothing until used.
template <class T, class... Arguments>
Owned<T> make(Arguments... arguments) {
  static_assert(alignof(T) <= alignof(std::max_align_t));
  void* memory = std::calloc(1, sizeof(T));
  if (memory == nullptr) return nullptr;
  if constexpr (sizeof...(arguments) == 0) {
    return Owned<T>(new (memory) T);
  } else {
    return Owned<T>(new (memory) T(std::move(arguments)...));
  }
}

class Lock {
 public:
  explicit Lock(pthread_mutex_t& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex_); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t& mutex_;
};

/// Has every fork take the mutex, so that the child never finds it held by a thread that is gone.
template <pthread_mutex_t& mutex>
void lock_across_forks() {
  const auto unlock = [] { pthread_mutex_unlock(&mutex); };
  pthread_atfork([] { pthread_mutex_lock(&mutex); }, unlock, unlock);
}

/// The shims cannot unwind, so a thread that was cancelled inside them would keep its locks.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

/// Makes no system call.
inline Nanos read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

// The ways in which a verbs or rdma_cm call reports an error.

inline std::nullptr_t null_with(int error) {
  errno = error;
  return nullptr;
}

inline int minus_one_with(int error) {
  errno = error;
  return -1;
}

/// For a call that returns 0, or -1 with errno set.
inline int status(int error) { return error != 0 ? minus_one_with(error) : 0; }

/// Some callers read errno even after a call that returns it.
inline int result(int error) {
  if (error != 0) errno = error;
  return error;
}

/// Fills a structure whose size is that of the caller's headers, older or newer than ours.
template <class T>
void copy_sized(void* to, size_t size, const T& from) {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

}  // namespace braid::shim
