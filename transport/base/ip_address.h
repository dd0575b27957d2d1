#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace braid {

/// An IPv6 address, or an IPv4 address in mapped form: the same sixteen bytes as a verbs GID.
struct IpAddress {
  using V4 = std::array<uint8_t, 4>;
  static constexpr uint32_t kMappedPrefix = 0xffff0000;  // Bytes 8 to 11, as this host reads them.

  static IpAddress from_v4(V4 v4) {
    return std::bit_cast<IpAddress>(
        std::array<uint64_t, 2>{0, uint64_t{std::bit_cast<uint32_t>(v4)} << 32 | kMappedPrefix});
  }
  static std::optional<IpAddress> parse(std::string_view text);

  // The link-local address that stands for a MAC address (RFC 4291, appendix A), and the way back.
  using Mac = std::array<uint8_t, 6>;
  static IpAddress from_mac(const Mac& mac) {
    const auto first = static_cast<uint8_t>(mac[0] ^ 2);
    return {
        {0xfe, 0x80, 0, 0, 0, 0, 0, 0, first, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}};
  }
  std::optional<Mac> embedded_mac() const {
    const Mac mac{
        static_cast<uint8_t>(bytes[8] ^ 2), bytes[9], bytes[10], bytes[13], bytes[14], bytes[15]};
    return from_mac(mac) == *this && (mac[0] & 1) == 0 ? std::optional(mac) : std::nullopt;
  }

  bool is_v4() const {
    return halves()[0] == 0 && static_cast<uint32_t>(halves()[1]) == kMappedPrefix;
  }
  bool is_loopback() const {
    return is_v4() ? v4()[0] == 127
                   : *this == IpAddress{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  }
  V4 v4() const { return {bytes[12], bytes[13], bytes[14], bytes[15]}; }
  std::string to_string() const;

  // Comparing the arrays would be a call to memcmp.
  bool operator==(const IpAddress& other) const {
    return halves()[0] == other.halves()[0] && halves()[1] == other.halves()[1];
  }

  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const IpAddress& address) {
    return Hash::combine_contiguous(std::move(hash), address.bytes.data(), address.bytes.size());
  }

  std::array<uint64_t, 2> halves() const { return std::bit_cast<std::array<uint64_t, 2>>(bytes); }

  std::array<uint8_t, 16> bytes{};
};

/// An address and a prefix length. The address keeps its host part.
struct IpPrefix {
  /// Reads "ADDRESS/LENGTH", or a bare address as a prefix of full length.
  static std::optional<IpPrefix> parse(std::string_view text);

  bool contains(const IpAddress& other) const { return rebase(other) == other; }

  /// The address with this prefix and the host part of `other`.
  IpAddress rebase(const IpAddress& other) const;

  std::string to_string() const;

  IpAddress address;
  int bits = 128;  // Counted in the mapped form, so an IPv4 /24 is 120.
};

}  // namespace braid
