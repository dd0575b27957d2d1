// The stand-in's GPU allocations and pinned host memory. Callers hold `driver_mutex()`.
#pragma once

#include "test/cuda/contexts.h"

namespace braid::cuda {

struct Allocation {
  size_t bytes;
  Gpu* gpu;
  bool has_context;  // Memory from cuMemCreate has none.
  unsigned access;
};

/// The allocation that holds all of the range, or null.
const Allocation* allocation_of(Address address, size_t bytes);

/// Whether one pinned area holds all of the range, for that GPU's context.
bool is_pinned(const uint8_t* host, size_t bytes, const Gpu* gpu);

size_t pinned_areas();

}  // namespace braid::cuda
