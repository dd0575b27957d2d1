#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace braid {

/// Owns a shared mapping of a file.
class Mapping {
 public:
  Mapping() = default;

  /// Empty, with errno set, when it fails.
  Mapping(int fd, size_t bytes, uint64_t offset = 0, bool writable = true) {
    void* address = mmap(nullptr, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                         fd, static_cast<off_t>(offset));
    if (address != MAP_FAILED) data_ = {static_cast<uint8_t*>(address), Unmap{bytes}};
  }

  explicit operator bool() const { return data_ != nullptr; }
  uint8_t* data() const { return data_.get(); }
  size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

  template <class T>
  T& as() const {
    return *reinterpret_cast<T*>(data());
  }

 private:
  struct Unmap {
    void operator()(uint8_t* data) const { munmap(data, bytes); }
    size_t bytes;
  };

  std::unique_ptr<uint8_t, Unmap> data_;
};

}  // namespace braid
