// What a test can do to the stand-in for libcuda.so.1, beyond CUDA's own calls.
//
// The stand-in has two GPUs. The CPU faults on their memory. A copy is made only when its stream is
// polled, some time after it was started, and from its last bytes to its first. Where CUDA's manual
// names an error, the stand-in returns it. Where CUDA would instead wait, or promises nothing, the
// stand-in aborts and says which rule was broken. The rules are those of the comments in cuda.h of
// CUDA 13.2, except where one says otherwise.
#pragma once

#include <cstdint>
#include <functional>

#include "perf/gpu_memory/cuda_api.h"

namespace braid::stand_in {

inline constexpr int kGpus = 2;

/// Where the CPU can reach the bytes at a GPU address.
uint8_t* contents(cuda::Address address);

/// No copy finishes on a GPU while it is stalled.
void stall(int gpu, bool stalled);

/// The next copy to or from this address fails when its turn comes. As in CUDA, all later work in
/// that context fails too.
void fail_at(cuda::Address address);

/// While this is set, the program is capturing a graph in global mode.
void set_capturing(bool capturing);

/// Has the function called whenever more of a copy to a GPU has landed.
void watch(std::function<void()> function);

/// Ends all of the above, and forgets failures.
void reset();

struct Counts {
  uint64_t copies;        // The asynchronous ones that were started,
  uint64_t own_copies;    // those that the calling thread started,
  uint64_t unfinished;    // and those that have not been made or dropped.
  uint64_t streams;       // That exist now,
  uint64_t pinned_areas;  // and likewise.
};

Counts counts();

}  // namespace braid::stand_in
