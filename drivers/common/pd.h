#pragma once

#include <cstdint>

#include "drivers/common/ref.h"

namespace braid::device {

struct Pd : RefCounted {
  Pd(uint32_t own_handle, uint64_t unique_id) : handle(own_handle), id(unique_id) {}

  uint32_t handle;
  uint64_t id;  // Unique among all of the device's clients.
};

}  // namespace braid::device
