// Quantities as people write them, in files and on the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transport/base/time.h"

namespace braid {

// A unit may be in any case, and may follow a space. The parsers return nullopt for a negative
// number and, unless they say otherwise, for a non-zero number with no unit.

/// "50us", "1.5 ms": ns, us, ms or s.
std::optional<Nanos> parse_time(std::string_view text);

/// "100G", "2.5 Gb/s", "800Mbps": bits a second, with M, G or T.
std::optional<double> parse_gbps(std::string_view text);

/// "4096", "64KiB", "1 MB": a bare number is bytes, and K, M and G alone are powers of 1024.
std::optional<uint64_t> parse_bytes(std::string_view text);

/// "1%", as the fraction 0.01.
std::optional<double> parse_percent(std::string_view text);

/// A finite number with no unit.
std::optional<double> parse_number(std::string_view text);

/// In the largest unit that keeps it at 1 or more, to four digits.
std::string format_time(Nanos time);

}  // namespace braid
