// ISA-L computes the CRC, except for long messages on processors that multiply 256 or 512 bits at a
// time. The loop here prefetches the next packet as it goes, which ISA-L cannot. ISA-L also has no
// 256-bit form, and so is half as fast where that is the widest (AMD's Zen 3, Intel's client
// cores).

#include "transport/wire/crc32.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace braid::wire {
namespace {

uint32_t by_library(Bytes bytes, uint32_t earlier, const uint8_t* /*upcoming*/ = nullptr) {
  return crc32_gzip_refl(earlier, bytes.data(), bytes.size());
}

#ifdef __x86_64__

// These are passed by reference: code that is compiled for any processor cannot pass them by value.
using Vector256 [[gnu::vector_size(32)]] = int64_t;
using Vector512 [[gnu::vector_size(64)]] = int64_t;

constexpr size_t kLineBytes = 64;
constexpr size_t kSums = 4;  // That many at once hide the multiplier's latency.

/// Multiplies the halves of each 128 bits by `low` and `high`, without carries, and adds the two.
[[gnu::target("avx2,vpclmulqdq")]] void multiply(Vector256& sum, int64_t low, int64_t high) {
  const __m256i value = reinterpret_cast<__m256i>(sum);
  const __m256i factors = _mm256_set_epi64x(high, low, high, low);
  sum = reinterpret_cast<Vector256>(_mm256_clmulepi64_epi128(value, factors, 0x00) ^
                                    _mm256_clmulepi64_epi128(value, factors, 0x11));
}

[[gnu::target("avx512f,vpclmulqdq")]] void multiply(Vector512& sum, int64_t low, int64_t high) {
  const __m512i value = reinterpret_cast<__m512i>(sum);
  const __m512i factors = _mm512_set4_epi64(high, low, high, low);
  sum = reinterpret_cast<Vector512>(_mm512_clmulepi64_epi128(value, factors, 0x00) ^
                                    _mm512_clmulepi64_epi128(value, factors, 0x11));
}

/// x^exponent modulo the polynomial, bit-reversed, and shifted as a reversed product needs.
consteval int64_t power_of_x(size_t exponent) {
  uint32_t remainder = 1U << 31;
  for (; exponent > 0; --exponent) remainder = remainder >> 1 ^ (remainder % 2 * 0xedb88320);
  return int64_t{remainder} << 1;
}

template <class Vector>
void add(Vector& sum, const void* bytes) {
  Vector loaded;
  std::memcpy(&loaded, bytes, sizeof loaded);
  sum ^= loaded;
}

/// Moves `sum` on by that many vectors of the message, and adds the vector that is there.
template <size_t vectors, class Vector>
void fold(Vector& sum, const void* next) {
  constexpr size_t kBits = 8 * vectors * sizeof(Vector);
  multiply(sum, power_of_x(kBits + 32), power_of_x(kBits - 32));
  add(sum, next);
}

// Folds the message into a short one with the same remainder, which the library finishes.
template <class Vector>
uint32_t by_folding(Bytes bytes, uint32_t earlier, const uint8_t* upcoming) {
  constexpr size_t kVector = sizeof(Vector);
  constexpr size_t kStride = kSums * kVector;
  if (bytes.size() < 2 * kStride) return by_library(bytes, earlier);

  const uint8_t* at = bytes.data();
  const uint8_t* const end = at + bytes.size();
  Vector a{~earlier}, b{}, c{}, d{};
  add(a, at);
  add(b, at + kVector);
  add(c, at + 2 * kVector);
  add(d, at + 3 * kVector);
  for (at += kStride; at + kStride <= end; at += kStride, upcoming += kStride) {
    for (size_t line = 0; line < kStride; line += kLineBytes) __builtin_prefetch(upcoming + line);
    fold<kSums>(a, at);
    fold<kSums>(b, at + kVector);
    fold<kSums>(c, at + 2 * kVector);
    fold<kSums>(d, at + 3 * kVector);
  }
  fold<1>(c, &d);
  fold<2>(b, &c);
  fold<3>(a, &b);
  for (; at + kVector <= end; at += kVector) fold<1>(a, at);

  std::array<uint8_t, 2 * kVector> rest;
  std::memcpy(rest.data(), &a, kVector);
  return by_library({rest.data(), std::copy(at, end, rest.data() + kVector)}, ~0U);
}

[[gnu::target("avx2,vpclmulqdq"), gnu::flatten]] uint32_t by_256_bits(Bytes bytes, uint32_t earlier,
                                                                      const uint8_t* upcoming) {
  return by_folding<Vector256>(bytes, earlier, upcoming);
}

[[gnu::target("avx512f,vpclmulqdq"), gnu::flatten]] uint32_t by_512_bits(Bytes bytes,
                                                                         uint32_t earlier,
                                                                         const uint8_t* upcoming) {
  return by_folding<Vector512>(bytes, earlier, upcoming);
}

#endif

}  // namespace

std::vector<Crc32> crc32_implementations() {
  std::vector<Crc32> usable{by_library};
#ifdef __x86_64__
  if (__builtin_cpu_supports("vpclmulqdq")) {
    if (__builtin_cpu_supports("avx2")) usable.push_back(by_256_bits);
    if (__builtin_cpu_supports("avx512f")) usable.push_back(by_512_bits);
  }
#endif
  return usable;
}

uint32_t crc32(Bytes bytes, uint32_t earlier, const uint8_t* upcoming) {
  static const Crc32 kFastest = crc32_implementations().back();
  return kFastest(bytes, earlier, upcoming != nullptr ? upcoming : bytes.data());
}

}  // namespace braid::wire
