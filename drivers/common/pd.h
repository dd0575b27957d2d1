// A PD, and the references by which a client's objects keep the ones that they use.
#pragma once

#include <cstdint>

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

/// A protection domain, which its MRs, queues and address handles each hold a Ref to.
struct Pd : RefCounted {
  Pd(uint32_t own_handle, uint64_t unique_id) : handle(own_handle), id(unique_id) {}

  uint32_t handle;
  uint64_t id;  // Unique among all of the device's clients.
};

}  // namespace braid::device
