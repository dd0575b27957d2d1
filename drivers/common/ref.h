#pragma once

#include "drivers/common/refusal.h"

namespace braid::device {

/// An object that a client may not destroy while a Ref to it exists.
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

template <class T>
class Ref {
 public:
  Ref(T& object) : object_(object) { ++object_.users_; }
  Ref(const Ref&) = delete;
  ~Ref() { --object_.users_; }

  T& operator*() const { return object_; }
  T* operator->() const { return &object_; }

 private:
  T& object_;
};

}  // namespace braid::device
