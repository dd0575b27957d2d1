// Copies that never show an aligned 8-byte word of their target half written. Programs poll such
// words, and so does a GPU under NCCL's LL protocol. memcpy makes no such promise: it may store
// unaligned vectors, or use a string instruction.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "transport/base/bytes.h"

namespace braid {

inline constexpr size_t kLineBytes = 64;

/// The bytes from `address` to the end of its word, or `left` if that is less.
inline uint64_t bytes_in_word(uint64_t address, uint64_t left) {
  return std::min(left, sizeof(uint64_t) - address % sizeof(uint64_t));
}

/// No word becomes visible before a lower one.
inline void copy_ascending(uint8_t* target, Bytes source) {
  for (uint64_t at = 0, step = 0; at < source.size(); at += step) {
    step = bytes_in_word(reinterpret_cast<uint64_t>(target + at), source.size() - at);
    if (step == sizeof(uint64_t)) {
      std::atomic_ref(*reinterpret_cast<uint64_t*>(target + at))
          .store(load<uint64_t>(&source[at]), std::memory_order_release);
      continue;
    }
    for (uint64_t byte = at; byte < at + step; ++byte) {
      std::atomic_ref(target[byte]).store(source[byte], std::memory_order_release);
    }
  }
}

struct CopyEnds {
  uint8_t* target;
  const uint8_t* source;
};

/// The words become visible in any order. It prefetches as many bytes of the `next` copy meanwhile,
/// since the processor's own prefetcher stops at the end of each page, which is at each packet.
inline void copy_whole_words(CopyEnds ends, size_t bytes, CopyEnds next) {
  // x86-64 and Arm keep each word of an aligned vector store whole.
  using Vector [[gnu::vector_size(16)]] = uint64_t;
  const auto copy_vector = [ends](size_t at) {
    *reinterpret_cast<volatile Vector*>(ends.target + at) = load<Vector>(ends.source + at);
  };

  size_t at = std::min(bytes, -reinterpret_cast<uintptr_t>(ends.target) % sizeof(Vector));
  copy_ascending(ends.target, {ends.source, at});
  for (; at + kLineBytes <= bytes; at += kLineBytes) {
    __builtin_prefetch(next.source + at);
    __builtin_prefetch(next.target + at, 1);
    for (size_t part = 0; part < kLineBytes; part += sizeof(Vector)) copy_vector(at + part);
  }
  for (; at + sizeof(Vector) <= bytes; at += sizeof(Vector)) copy_vector(at);
  copy_ascending(ends.target + at, {ends.source + at, bytes - at});
}

#ifdef __x86_64__

/// As copy_whole_words, but with non-temporal stores: whole cache lines go straight to memory, and
/// are neither read first nor kept. Each store is an aligned vector, so words stay whole. Later
/// stores may pass them until `finish_streaming`.
inline void stream_whole_words(CopyEnds ends, size_t bytes) {
  size_t at = std::min(bytes, -reinterpret_cast<uintptr_t>(ends.target) % kLineBytes);
  copy_whole_words(ends, at, ends);
  for (; at + kLineBytes <= bytes; at += kLineBytes) {
    for (size_t part = 0; part < kLineBytes; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(ends.target + at + part),
                       load<__m128i>(ends.source + at + part));
    }
  }
  copy_whole_words({ends.target + at, ends.source + at}, bytes - at, ends);
}

inline void finish_streaming() { _mm_sfence(); }

#else

inline void stream_whole_words(CopyEnds ends, size_t bytes) { copy_whole_words(ends, bytes, ends); }
inline void finish_streaming() {}

#endif

}  // namespace braid
