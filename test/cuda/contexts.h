// The stand-in's GPUs and each thread's current context, which its other parts build on.
#pragma once

#include <array>
#include <mutex>

#include "test/cuda/stand_in.h"

namespace braid::cuda {

inline constexpr Result kErrorInvalidValue = 1;
inline constexpr Result kErrorOutOfMemory = 2;
inline constexpr Result kErrorInvalidDevice = 101;
inline constexpr Result kErrorInvalidContext = 201;
inline constexpr Result kErrorInvalidHandle = 400;
inline constexpr Result kErrorNotFound = 500;
inline constexpr Result kErrorIllegalAddress = 700;
inline constexpr Result kErrorHostMemoryAlreadyRegistered = 712;
inline constexpr Result kErrorHostMemoryNotRegistered = 713;

struct Gpu {  // And its primary context, which is its only one.
  bool stalled = false;
  Result sticky_error = kSuccess;
};

using Lock = std::scoped_lock<std::recursive_mutex>;

/// Guards all of the stand-in's state. That state is never destroyed, because a copier's thread may
/// still call while the process exits.
std::recursive_mutex& driver_mutex();

std::array<Gpu, stand_in::kGpus>& gpus();

/// The GPU of the calling thread's context, or null.
Gpu* current();

/// The error that any call which needs a context begins with.
Result enter();

/// Aborts, naming the rule, unless it holds.
void require(bool holds, const char* rule);

}  // namespace braid::cuda
