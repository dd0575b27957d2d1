// Debian 12's standard library has no <format>, so Braid uses {fmt}.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <utility>

namespace braid {

struct Formatter {
  template <class... Arguments>
  std::string operator()(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) const {
    return fmt::format(pattern, std::forward<Arguments>(arguments)...);
  }
};

/// fmt::format. It is an object, because a call to a function with a std::string among its
/// arguments would also find std::format, where there is one, and be ambiguous.
inline constexpr Formatter format;  // NOLINT(readability-identifier-naming)

}  // namespace braid
