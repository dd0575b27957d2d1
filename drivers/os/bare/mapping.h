#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace braid {

/// Owns a shared mapping of a file.
class Mapping {
 public:
  Mapping() = default;

  /// Empty, with errno set, when it fails.
  Mapping(int fd, size_t bytes, uint64_t offset = 0, bool writable = true) {
    void* address = mmap(nullptr, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                         fd, static_cast<off_t>(offset));
    if (address == MAP_FAILED) return;
    data_ = static_cast<uint8_t*>(address);
    bytes_ = bytes;
  }

  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping() {
    if (data_ != nullptr) munmap(data_, bytes_);
  }

  explicit operator bool() const { return data_ != nullptr; }
  uint8_t* data() const { return data_; }
  size_t size() const { return bytes_; }

  template <class T>
  T& as() const {
    return *reinterpret_cast<T*>(data_);
  }

 private:
  uint8_t* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace braid
