#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <type_traits>

namespace braid {

static_assert(std::endian::native == std::endian::little, "Braid runs on little-endian hosts");

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

/// An integer in network order with no alignment, so a struct of these has the wire's layout.
template <std::unsigned_integral T>
class BigEndian {
 public:
  BigEndian() = default;
  constexpr BigEndian(T value) : bytes_(std::bit_cast<Storage>(swap(value))) {}
  constexpr operator T() const { return swap(std::bit_cast<T>(bytes_)); }

 private:
  using Storage = std::array<uint8_t, sizeof(T)>;

  static constexpr T swap(T value) {
    if constexpr (sizeof(T) == 2) return __builtin_bswap16(value);
    if constexpr (sizeof(T) == 4) return __builtin_bswap32(value);
    if constexpr (sizeof(T) == 8) return __builtin_bswap64(value);
  }

  Storage bytes_;
};

using Be16 = BigEndian<uint16_t>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

/// Reads a T from unaligned memory. The caller has checked the length.
template <class T>
  requires std::is_trivially_copyable_v<T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// Writes a T to unaligned memory and returns the position after it.
template <class T>
  requires std::is_trivially_copyable_v<T>
uint8_t* store(uint8_t* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

// A header that is copied whole just after its fields were written, or the reverse, stalls the
// processor. On the packet path, headers are built and read where they lie.

/// Returns the position after the header.
template <class Header, class... Fields>
  requires(alignof(Header) == 1)
uint8_t* build(uint8_t* at, Fields... fields) {
  new (at) Header{fields...};
  return at + sizeof(Header);
}

/// The caller has checked the length.
template <class Header>
  requires(alignof(Header) == 1)
const Header& header_at(const uint8_t* at) {
  return *std::launder(reinterpret_cast<const Header*>(at));
}

template <class T>
MutableBytes bytes_of(T& object) {
  return {reinterpret_cast<uint8_t*>(&object), sizeof object};
}

}  // namespace braid
