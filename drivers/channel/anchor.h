// Proves that a pid is still the client's. A process keeps its pid across exec, and a pid is reused
// after exit. So each call by which the daemon reaches memory by pid first touches the client's
// anchor: a page at a random address of the daemon's choosing, where no other program has one. The
// kernel stops a call at its first fault, so nothing can come between the check and the copy.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace braid::channel {

class Anchor {
 public:
  /// The address is within 8 TiB where Linux puts nothing by itself, even for a set-uid program,
  /// and which AddressSanitizer leaves free.
  static constexpr uint64_t address_from(uint32_t random) {
    constexpr uint64_t kFirst = uint64_t{32} << 40;
    constexpr uint64_t kLargestPage = 64 << 10;
    return kFirst + (random >> 5) * kLargestPage;
  }

  Anchor() = default;
  Anchor(const Anchor&) = delete;
  Anchor& operator=(const Anchor&) = delete;
  ~Anchor() { unmap(); }

  /// If the address is taken, nothing is mapped, and the daemon uses its slower route.
  void map_at(uint64_t address) {
    unmap();
    void* const wanted = reinterpret_cast<void*>(address);
    if (wanted == nullptr) return;
    page_ = mmap(wanted, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page_ != wanted || madvise(page_, 1, MADV_DONTFORK) != 0) unmap();
  }

  void unmap() {
    if (page_ != MAP_FAILED) munmap(page_, 1);
    page_ = MAP_FAILED;
  }

 private:
  void* page_ = MAP_FAILED;
};

}  // namespace braid::channel
