// ISA-L computes the CRC, except for whole 32-bit words on processors that multiply 256 or 512 bits
// at a time. Every packet is whole words. The loop here prefetches the next packet as it goes,
// which ISA-L cannot. ISA-L also has no 256-bit form, and so is half as fast where that is the
// widest (AMD's Zen 3, Intel's client cores).

#include "transport/wire/crc32.h"

#include <isa-l/crc.h>

#include <cstring>
#include <type_traits>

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
using Vector128 [[gnu::vector_size(16)]] = int64_t;
using Vector256 [[gnu::vector_size(32)]] = int64_t;
using Vector512 [[gnu::vector_size(64)]] = int64_t;

constexpr size_t kLineBytes = 64;
constexpr size_t kSums = 4;  // That many at once hide the multiplier's latency.

/// Multiplies the halves of each 128 bits by `low` and `high`, without carries, and adds the two.
[[gnu::target("pclmul")]] void multiply(Vector128& sum, int64_t low, int64_t high) {
  const __m128i value = reinterpret_cast<__m128i>(sum);
  const __m128i factors = _mm_set_epi64x(high, low);
  sum = reinterpret_cast<Vector128>(_mm_clmulepi64_si128(value, factors, 0x00) ^
                                    _mm_clmulepi64_si128(value, factors, 0x11));
}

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

/// Loads the vector at `start`, with zeros for its first `skipped` words, which are not read. Adds
/// `seed` to the next word. Zeros in front of a message do not change its remainder.
[[gnu::target("avx2")]] void load_head(Vector256& head, const uint8_t* start, int skipped,
                                       int seed) {
  const __m256i place = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  const __m256i wanted = _mm256_cmpgt_epi32(place, _mm256_set1_epi32(skipped - 1));
  const __m256i first = _mm256_cmpeq_epi32(place, _mm256_set1_epi32(skipped));
  head = reinterpret_cast<Vector256>(
      _mm256_maskload_epi32(reinterpret_cast<const int*>(start), wanted) ^
      (first & _mm256_set1_epi32(seed)));
}

[[gnu::target("avx512f")]] void load_head(Vector512& head, const uint8_t* start, int skipped,
                                          int seed) {
  head = reinterpret_cast<Vector512>(_mm512_maskz_loadu_epi32(0xffff << skipped, start) ^
                                     _mm512_maskz_set1_epi32(1 << skipped, seed));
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

/// Folds the upper half of a vector onto the lower, until 128 bits are left.
template <class Vector>
Vector128 narrow(const Vector& sum) {
  using Half = std::conditional_t<sizeof(Vector) == sizeof(Vector512), Vector256, Vector128>;
  Half lower;
  std::memcpy(&lower, &sum, sizeof lower);
  fold<1>(lower, reinterpret_cast<const uint8_t*>(&sum) + sizeof lower);
  if constexpr (sizeof(Half) == sizeof(Vector128)) {
    return lower;
  } else {
    return narrow(lower);
  }
}

/// Folds 128 bits to 96 and to 64, and then divides by Barrett's method.
[[gnu::target("pclmul,sse4.1")]] uint32_t remainder_of(Vector128 sum) {
  constexpr int64_t kPolynomial = 0x1db710641;
  constexpr int64_t kReciprocal = 0x1f7011641;  // x^64 over the polynomial. Both are bit-reversed.
  const __m128i low_word = _mm_cvtsi32_si128(-1);
  const __m128i powers = _mm_set_epi64x(power_of_x(64), power_of_x(96));
  const __m128i divisor = _mm_set_epi64x(kPolynomial, kReciprocal);
  __m128i value = reinterpret_cast<__m128i>(sum);
  value = _mm_clmulepi64_si128(value, powers, 0x00) ^ _mm_srli_si128(value, 8);
  value = _mm_clmulepi64_si128(value & low_word, powers, 0x10) ^ _mm_srli_si128(value, 4);
  const __m128i quotient = _mm_clmulepi64_si128(value & low_word, divisor, 0x00);
  return _mm_extract_epi32(value ^ _mm_clmulepi64_si128(quotient & low_word, divisor, 0x10), 1);
}

// The first vector is the partial one, so that a packet's payload is read in whole vectors.
template <class Vector>
uint32_t by_folding(Bytes bytes, uint32_t earlier, const uint8_t* upcoming) {
  constexpr size_t kVector = sizeof(Vector);
  constexpr size_t kStride = kSums * kVector;
  if (bytes.empty() || bytes.size() % sizeof(uint32_t) != 0) return by_library(bytes, earlier);

  const size_t skipped = -bytes.size() % kVector;
  const uint8_t* at = bytes.data() + (kVector - skipped);
  const uint8_t* const end = bytes.data() + bytes.size();
  Vector a;
  load_head(a, at - kVector, static_cast<int>(skipped / sizeof(uint32_t)),
            static_cast<int>(~earlier));
  if (bytes.size() >= 2 * kStride) {
    Vector b{}, c{}, d{};
    add(b, at);
    add(c, at + kVector);
    add(d, at + 2 * kVector);
    for (at += 3 * kVector; at + kStride <= end; at += kStride, upcoming += kStride) {
      for (size_t line = 0; line < kStride; line += kLineBytes) __builtin_prefetch(upcoming + line);
      fold<kSums>(a, at);
      fold<kSums>(b, at + kVector);
      fold<kSums>(c, at + 2 * kVector);
      fold<kSums>(d, at + 3 * kVector);
    }
    fold<1>(c, &d);
    fold<2>(b, &c);
    fold<3>(a, &b);
  }
  for (; at < end; at += kVector) fold<1>(a, at);
  return ~remainder_of(narrow(a));
}

[[gnu::target("avx2,pclmul,vpclmulqdq"), gnu::flatten]] uint32_t by_256_bits(
    Bytes bytes, uint32_t earlier, const uint8_t* upcoming) {
  return by_folding<Vector256>(bytes, earlier, upcoming);
}

[[gnu::target("avx512f,pclmul,vpclmulqdq"), gnu::flatten]] uint32_t by_512_bits(
    Bytes bytes, uint32_t earlier, const uint8_t* upcoming) {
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
