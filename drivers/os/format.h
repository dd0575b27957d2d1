// Debian 12's standard library has no <format>; this is the library that it came from.
#pragma once

#include <fmt/format.h>

namespace braid {

using fmt::format;

}  // namespace braid
