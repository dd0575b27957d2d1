#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

namespace braid {

/// A queue with access by position. Unlike std::deque it holds no memory until it is first used,
/// and allocates only on reaching a new high-water mark.
template <class T>
class Ring {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  T& operator[](size_t index) { return slots_[(head_ + index) & mask_]; }
  const T& operator[](size_t index) const { return slots_[(head_ + index) & mask_]; }
  T& front() { return slots_[head_]; }
  const T& front() const { return slots_[head_]; }

  void push_back(T value) {
    if (size_ == mask_ + 1) grow();
    (*this)[size_++] = std::move(value);
  }

  T pop_front() {
    T value = std::move(slots_[head_]);
    head_ = (head_ + 1) & mask_;
    --size_;
    return value;
  }

  template <class Predicate>
  void erase_if(Predicate unwanted) {
    for (size_t left = size_; left > 0; --left) {
      T value = pop_front();
      if (!unwanted(value)) push_back(std::move(value));
    }
  }

 private:
  void grow() {
    const uint32_t capacity = std::max(4U, 2 * size_);
    auto larger = std::make_unique<T[]>(capacity);
    for (size_t i = 0; i < size_; ++i) larger[i] = std::move((*this)[i]);
    slots_ = std::move(larger);
    head_ = 0;
    mask_ = capacity - 1;
  }

  std::unique_ptr<T[]> slots_;
  uint32_t head_ = 0;
  uint32_t size_ = 0;
  uint32_t mask_ = UINT32_MAX;  // One less than the capacity.
};

}  // namespace braid
