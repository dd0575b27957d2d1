#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace braid {

inline constexpr size_t kHugePageBytes = 2 << 20;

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

  /// Maps the file's first kHugePageBytes at an address that lets them become one huge page.
  static Mapping of_huge_page(int fd) {
    constexpr size_t kReserved = 2 * kHugePageBytes;
    void* const reserved = mmap(nullptr, kReserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED) return {};
    const size_t before = -reinterpret_cast<uintptr_t>(reserved) % kHugePageBytes;
    uint8_t* const aligned = static_cast<uint8_t*>(reserved) + before;
    if (before > 0) munmap(reserved, before);
    munmap(aligned + kHugePageBytes, kHugePageBytes - before);
    Mapping mapping;
    mapping.data_ = {aligned, Unmap{kHugePageBytes}};
    const int flags = MAP_SHARED | MAP_FIXED;
    if (mmap(aligned, kHugePageBytes, PROT_READ | PROT_WRITE, flags, fd, 0) == MAP_FAILED)
      return {};
    return mapping;
  }

  /// Keeps each page out of swap from its first use on, if this process may lock so much memory.
  void keep_resident() const { mlock2(data(), size(), MLOCK_ONFAULT); }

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
