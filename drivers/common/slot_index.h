#pragma once

#include <ranges>
#include <vector>

#include "drivers/channel/protocol.h"

namespace braid::device {

/// A worker's own index of some of a client's objects, by the slot in each object's handle.
template <class T>
class SlotIndex {
 public:
  void add(uint32_t handle, T& object) {
    const uint32_t slot = channel::slot_of(handle);
    if (slot >= objects_.size()) objects_.resize(slot + 1);
    objects_[slot] = &object;
  }
  void remove(uint32_t handle) { objects_[channel::slot_of(handle)] = nullptr; }

  T* in_slot(uint32_t slot) const { return slot < objects_.size() ? objects_[slot] : nullptr; }

  auto objects() const { return objects_ | std::views::filter(std::identity()); }

 private:
  std::vector<T*> objects_;
};

}  // namespace braid::device
