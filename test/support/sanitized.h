#pragma once

#include <cstdint>

namespace braid::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

inline constexpr bool kMemoryIsMeasurable = !kSanitized;  // A sanitizer holds on to what is freed.

inline constexpr const char* kTooLongForASanitizer =
    "the plain build checks these figures; a sanitizer runs the start of every scenario";

/// A sanitizer makes each seed eight times as slow, and the plain build runs them all.
constexpr uint64_t seeds_of(uint64_t wanted) { return kSanitized ? (wanted + 7) / 8 : wanted; }

}  // namespace braid::test
