#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/channel/protocol.h"
#include "drivers/common/account.h"
#include "drivers/common/refusal.h"

namespace braid::device {

/// One client's objects of one kind. A handle is never zero, and a stale one finds nothing.
template <class T>
class HandleTable {
 public:
  /// `plural` names the objects in a refusal.
  HandleTable(const char* plural, uint32_t limit, std::shared_ptr<Account> account)
      : plural_(plural), limit_(limit), charge_(std::move(account)) {}

  /// Constructs Made(handle, arguments...).
  template <class Made = T, class... Arguments>
  T& emplace(Arguments&&... arguments) {
    if (free_.empty()) {
      require_below(slots_.size(), limit_, plural_);
      charge_.add({.memory_bytes = kSlotBytes});
      free_.push_back(slots_.size());
      slots_.push_back({free_.back(), nullptr});
    }
    Slot& slot = slots_[free_.back()];
    slot.handle += slot.handle >= kLastUse ? 2 * kUse : kUse;
    slot.object = std::make_unique<Made>(slot.handle, std::forward<Arguments>(arguments)...);
    free_.pop_back();
    return *slot.object;
  }

  T* find(uint32_t handle) const {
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

  size_t size() const { return slots_.size() - free_.size(); }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const Slot& slot : slots_) {
      if (slot.object != nullptr) visit(*slot.object);
    }
  }

 private:
  static constexpr uint32_t kUse = 0x10000;
  static constexpr uint32_t kLastUse = 0xffff0000;

  // With a small object, and its place in the workers' indexes. The table never shrinks.
  static constexpr uint64_t kSlotBytes = 512;

  struct Slot {
    uint32_t handle;
    std::unique_ptr<T> object;
  };

  const char* plural_;
  uint32_t limit_;
  Charge charge_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> free_;
};

/// Some of a HandleTable's objects, by slot, for a thread that may not read the table.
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

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (T* object : objects_) {
      if (object != nullptr) visit(*object);
    }
  }

 private:
  std::vector<T*> objects_;
};

/// An object that cannot be destroyed while others use it.
class RefCounted {
 public:
  void require_unused(const char* why = "the object is still in use") const {
    require(users_ == 0, why, EBUSY);
  }

 private:
  template <class T>
  friend class Ref;

  uint32_t users_ = 0;
};

/// A reference that counts as a use.
template <class T>
class Ref {
 public:
  explicit Ref(T& object) : object_(object) { ++object_.users_; }
  Ref(const Ref&) = delete;
  Ref& operator=(const Ref&) = delete;
  ~Ref() { --object_.users_; }

  T& operator*() const { return object_; }
  T* operator->() const { return &object_; }

 private:
  T& object_;
};

}  // namespace braid::device
