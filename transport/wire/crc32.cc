// ISA-L multiplies 512 bits at a time where there is AVX-512, and otherwise 128. Processors with
// the 256-bit form alone (AMD's Zen 3, Intel's client cores) go twice as fast with the loop here.

#include "transport/wire/crc32.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace braid::wire {
namespace {

uint32_t by_library(Bytes bytes, uint32_t earlier) {
  return crc32_gzip_refl(earlier, bytes.data(), bytes.size());
}

#ifdef __x86_64__

constexpr size_t kVector = sizeof(__m256i);
constexpr size_t kStride = 4 * kVector;  // Four sums at once hide the multiplier's latency.

/// x^exponent modulo the polynomial, bit-reversed, and shifted as a reversed product needs.
consteval int64_t power_of_x(size_t exponent) {
  uint32_t remainder = 1U << 31;
  for (; exponent > 0; --exponent) remainder = remainder >> 1 ^ (remainder % 2 * 0xedb88320);
  return int64_t{remainder} << 1;
}

/// Adds to `next` what `sum` contributes from `distance` bytes earlier in the message.
template <size_t distance>
[[gnu::target("avx2,vpclmulqdq")]] __m256i fold(__m256i sum, __m256i next) {
  constexpr int64_t kLow = power_of_x(8 * distance + 32);
  constexpr int64_t kHigh = power_of_x(8 * distance - 32);
  const __m256i factors = _mm256_set_epi64x(kHigh, kLow, kHigh, kLow);
  return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^ next ^
         _mm256_clmulepi64_epi128(sum, factors, 0x11);
}

[[gnu::target("avx2")]] __m256i vector_at(const uint8_t* at, size_t index = 0) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at) + index);
}

// Folds the message into a short one with the same remainder, which the library finishes.
[[gnu::target("avx2,vpclmulqdq")]] uint32_t by_folding(Bytes bytes, uint32_t earlier,
                                                       const uint8_t* upcoming) {
  const uint8_t* at = bytes.data();
  const uint8_t* const end = at + bytes.size();
  __m256i a = vector_at(at) ^ _mm256_set_epi64x(0, 0, 0, ~earlier);
  __m256i b = vector_at(at, 1);
  __m256i c = vector_at(at, 2);
  __m256i d = vector_at(at, 3);
  for (at += kStride; at + kStride <= end; at += kStride, upcoming += kStride) {
    __builtin_prefetch(upcoming);
    __builtin_prefetch(upcoming + kStride / 2);
    a = fold<kStride>(a, vector_at(at));
    b = fold<kStride>(b, vector_at(at, 1));
    c = fold<kStride>(c, vector_at(at, 2));
    d = fold<kStride>(d, vector_at(at, 3));
  }
  __m256i sum = fold<3 * kVector>(a, fold<2 * kVector>(b, fold<kVector>(c, d)));
  for (; at + kVector <= end; at += kVector) sum = fold<kVector>(sum, vector_at(at));

  std::array<uint8_t, 2 * kVector> rest;
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(rest.data()), sum);
  return by_library({rest.data(), std::copy(at, end, rest.data() + kVector)}, ~0U);
}

const bool kFolds =
    (__builtin_cpu_init(), __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2") &&
                               !__builtin_cpu_supports("avx512f"));

#endif

}  // namespace

uint32_t crc32(Bytes bytes, uint32_t earlier, [[maybe_unused]] const uint8_t* upcoming) {
#ifdef __x86_64__
  if (kFolds && bytes.size() >= 2 * kStride) {
    return by_folding(bytes, earlier, upcoming != nullptr ? upcoming : bytes.data());
  }
#endif
  return by_library(bytes, earlier);
}

}  // namespace braid::wire
