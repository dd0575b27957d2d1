// A pid goes on naming a process that has become another program, and is later given to a stranger.
// So the daemon reaches memory by pid only with calls that first touch the client's anchor: a page
// at an address that the daemon drew, where no other program has one. The kernel stops a call at
// its first fault, so there is no moment between the check and the copy.
//
// Needs only the C library, so the shims use it too.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace braid::channel {

class Anchor {
 public:
  /// In 8 TiB where Linux puts nothing by itself, whichever way it lays out a set-uid program, and
  /// that AddressSanitizer leaves free.
  static constexpr uint64_t address_from(uint32_t random) {
    constexpr uint64_t kFirst = uint64_t{32} << 40;
    constexpr uint64_t kLargestPage = 64 << 10;
    return kFirst + (random >> 5) * kLargestPage;
  }

  Anchor() = default;
  Anchor(const Anchor&) = delete;
  Anchor& operator=(const Anchor&) = delete;
  ~Anchor() { lift(); }

  /// If that place cannot be had, the daemon finds no anchor and takes its slower route.
  void drop_at(uint64_t address) {
    lift();
    void* const wanted = reinterpret_cast<void*>(address);
    if (wanted == nullptr) return;
    page_ = mmap(wanted, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page_ != wanted || madvise(page_, 1, MADV_DONTFORK) != 0) lift();
  }

  void lift() {
    if (page_ != MAP_FAILED) munmap(page_, 1);
    page_ = MAP_FAILED;
  }

 private:
  void* page_ = MAP_FAILED;
};

}  // namespace braid::channel
