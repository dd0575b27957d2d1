#include "transport/base/ip_address.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>

#include <algorithm>

namespace braid {
namespace {

constexpr int kMappedPrefixBits = 96;

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  const std::string terminated(text);
  if (V4 v4; inet_pton(AF_INET, terminated.c_str(), v4.data()) == 1) return from_v4(v4);
  if (IpAddress v6; inet_pton(AF_INET6, terminated.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_v4() ? inet_ntop(AF_INET, v4().data(), text.data(), text.size())
                 : inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

std::optional<IpPrefix> IpPrefix::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const std::optional<IpAddress> address = IpAddress::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  if (slash == std::string_view::npos) return IpPrefix{*address};

  const int implied = address->is_v4() ? kMappedPrefixBits : 0;
  int length = 0;
  if (!absl::SimpleAtoi(std::string(text.substr(slash + 1)), &length) || length < 0 ||
      length > 128 - implied) {
    return std::nullopt;
  }
  return IpPrefix{*address, implied + length};
}

IpAddress IpPrefix::rebase(const IpAddress& other) const {
  const auto half = [&](int index) {
    const int kept = std::clamp(bits - 64 * index, 0, 64);
    const uint64_t mask = kept == 0 ? 0 : htobe64(~uint64_t{0} << (64 - kept));
    return (address.halves()[index] & mask) | (other.halves()[index] & ~mask);
  };
  return std::bit_cast<IpAddress>(std::array{half(0), half(1)});
}

std::string IpPrefix::to_string() const {
  return absl::StrCat(address.to_string(), "/", bits - (address.is_v4() ? kMappedPrefixBits : 0));
}

}  // namespace braid
