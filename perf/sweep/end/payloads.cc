#include "perf/sweep/end/payloads.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

#include "drivers/os/format.h"

namespace braid::sweep {

Payloads::Payloads(uint32_t slots, uint32_t largest_size)
    : slots_(slots),
      slot_bytes_((largest_size + kCacheLine - 1) / kCacheLine * kCacheLine),
      pattern_bytes_(slot_bytes_ + size_t{slots} * kCacheLine) {}

void Payloads::fill(uint8_t* memory, uint64_t seed) {
  memory_ = memory;
  std::generate_n(reinterpret_cast<uint64_t*>(memory), pattern_bytes_ / sizeof(uint64_t),
                  std::mt19937_64(seed));
}

void Payloads::spot_check(uint64_t message, uint32_t size, uint32_t stride) const {
  constexpr uint32_t kWord = sizeof(uint64_t);
  const uint8_t* sent = memory_ + source_of(message);
  const uint8_t* landed = memory_ + slot_of(message);
  const auto differs_at = [&](uint32_t at) {
    return std::memcmp(sent + at, landed + at, kWord) != 0;
  };
  bool suspect = size < kWord || differs_at(size - kWord);
  for (uint32_t at = 0; at + kWord <= size; at += stride) suspect |= differs_at(at);
  if (suspect) check(message, size);
}

void Payloads::check(uint64_t message, uint32_t size) const {
  const uint8_t* sent = memory_ + source_of(message);
  const uint8_t* landed = memory_ + slot_of(message);
  if (std::memcmp(sent, landed, size) == 0) return;
  throw std::runtime_error(format("wrong data: message {} differs from byte {} of {}", message,
                                  std::mismatch(sent, sent + size, landed).first - sent, size));
}

}  // namespace braid::sweep
