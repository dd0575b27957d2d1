#pragma once

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace braid {

/// Recycles objects, most recently used first so that they are still in the cache. It goes to the
/// heap only on reaching a new high-water mark. An object that needs its destructor is
/// released before the pool ends.
template <class T>
class Pool {
 public:
  /// Default-initialises when there are no arguments, so large buffers are not cleared.
  template <class... Arguments>
  T* acquire(Arguments&&... arguments) {
    if (free_ == nullptr) grow();
    ASAN_UNPOISON_MEMORY_REGION(free_, sizeof(Slot));
    void* memory = std::exchange(free_, free_->next);
    ++in_use_;
    if constexpr (sizeof...(Arguments) == 0) {
      return new (memory) T;
    } else {
      return new (memory) T(std::forward<Arguments>(arguments)...);
    }
  }

  void release(T* object) {
    object->~T();
    recycle(reinterpret_cast<Slot*>(object));
    --in_use_;
  }

  size_t in_use() const { return in_use_; }

 private:
  union Slot {
    Slot* next;
    alignas(T) std::byte storage[sizeof(T)];
  };

  static constexpr size_t kSlotsPerChunk = std::max<size_t>(1, 16384 / sizeof(Slot));

  // AddressSanitizer would otherwise not see a use after release.
  void recycle(Slot* slot) {
    slot->next = std::exchange(free_, slot);
    ASAN_POISON_MEMORY_REGION(slot, sizeof(Slot));
  }

  void grow() {
    chunks_.push_back(std::make_unique_for_overwrite<Slot[]>(kSlotsPerChunk));
    for (size_t i = kSlotsPerChunk; i-- > 0;) recycle(&chunks_.back()[i]);
  }

  Slot* free_ = nullptr;
  size_t in_use_ = 0;
  std::vector<std::unique_ptr<Slot[]>> chunks_;
};

}  // namespace braid
