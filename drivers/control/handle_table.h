#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/channel/protocol.h"
#include "drivers/common/account.h"
#include "drivers/common/owner_thread.h"
#include "drivers/common/refusal.h"

namespace braid::device {

/// One client's objects of one kind. A handle is never zero, and a stale handle finds nothing.
template <class T>
class HandleTable {
 public:
  /// `plural` names the objects in a refusal.
  HandleTable(const char* plural, uint32_t limit, std::shared_ptr<Account> account)
      : plural_(plural), limit_(limit), charge_(std::move(account)) {}

  /// Constructs Made(handle, arguments...).
  template <class Made = T, class... Arguments>
  T& emplace(Arguments&&... arguments) {
    assert(thread_.is_current());
    if (free_.empty()) {
      require_below(slots_.size(), limit_, plural_);
      charge_.add({.memory_bytes = kSlotBytes});
      free_.push_back(slots_.size());
      slots_.push_back({free_.back(), nullptr});
    }
    Slot& slot = slots_[free_.back()];
    slot.handle += slot.handle >= kLastGeneration ? 2 * kGeneration : kGeneration;
    slot.object = std::make_unique<Made>(slot.handle, std::forward<Arguments>(arguments)...);
    free_.pop_back();
    return *slot.object;
  }

  T* find(uint32_t handle) const {
    assert(thread_.is_current());
    const uint32_t index = channel::slot_of(handle);
    return index < slots_.size() && slots_[index].handle == handle ? slots_[index].object.get()
                                                                   : nullptr;
  }

  /// An unknown handle is ENOENT, as it is to the kernel's uverbs.
  T& at(uint32_t handle) const {
    T* found = find(handle);
    if (found != nullptr) return *found;
    throw Refusal(ENOENT, std::string("the handle names none of this open device's ") + plural_ +
                              "; was it destroyed, or made on another context?");
  }

  /// Returns the object, so that the caller chooses where it is destroyed.
  std::unique_ptr<T> take(uint32_t handle) {
    at(handle);
    free_.push_back(channel::slot_of(handle));
    return std::move(slots_[free_.back()].object);
  }

  void destroy_unused(uint32_t handle, const char* why_not) {
    at(handle).require_unused(why_not);
    take(handle);
  }

  size_t size() const { return slots_.size() - free_.size(); }

  std::vector<T*> objects() const {
    std::vector<T*> all;
    for (const Slot& slot : slots_) {
      if (slot.object != nullptr) all.push_back(slot.object.get());
    }
    return all;
  }

 private:
  // The high half of a handle counts its slot's generations, and skips zero.
  static constexpr uint32_t kGeneration = 0x10000;
  static constexpr uint32_t kLastGeneration = 0xffff0000;

  // Covers a small object and its place in the workers' indexes. The table never shrinks.
  static constexpr uint64_t kSlotBytes = 512;

  struct Slot {
    uint32_t handle;
    std::unique_ptr<T> object;
  };

  const OwnerThread thread_;
  const char* plural_;
  uint32_t limit_;
  Charge charge_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> free_;
};

}  // namespace braid::device
