#include "drivers/config/units.h"

#include <absl/strings/ascii.h>
#include <absl/strings/charconv.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace braid {
namespace {

struct Unit {
  const char* name;
  double scale;
};

constexpr auto kTimeUnits = std::to_array<Unit>(
    {{"s", 1e9}, {"ms", 1e6}, {"us", 1e3}, {"\u00b5s", 1e3}, {"\u03bcs", 1e3}, {"ns", 1}});

constexpr auto kRateUnits = std::to_array<Unit>({{"m", 1e-3}, {"g", 1}, {"t", 1e3}});

constexpr auto kByteUnits = std::to_array<Unit>({{"", 1},
                                                 {"b", 1},
                                                 {"k", 0x1p10},
                                                 {"kib", 0x1p10},
                                                 {"kb", 1e3},
                                                 {"m", 0x1p20},
                                                 {"mib", 0x1p20},
                                                 {"mb", 1e6},
                                                 {"g", 0x1p30},
                                                 {"gib", 0x1p30},
                                                 {"gb", 1e9}});

// The result also fits an int64_t.
std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units) {
  constexpr double kLargest = 9e18;
  const absl::string_view trimmed = absl::StripAsciiWhitespace({text.data(), text.size()});
  const char* const end = trimmed.data() + trimmed.size();
  double number = 0;
  const auto [rest, error] = absl::from_chars(trimmed.data(), end, number);
  if (error != std::errc() || std::isnan(number) || number < 0) return std::nullopt;

  const auto name = absl::StripAsciiWhitespace({rest, static_cast<size_t>(end - rest)});
  if (name.empty() && number == 0) return 0;
  for (const Unit& unit : units) {
    if (absl::EqualsIgnoreCase(name, unit.name) && number * unit.scale <= kLargest) {
      return number * unit.scale;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Nanos> parse_time(std::string_view text) {
  const std::optional<double> nanos = parse_quantity(text, kTimeUnits);
  return nanos ? std::optional(Nanos(std::llround(*nanos))) : std::nullopt;
}

// A capital B by itself means bytes, so GB/s is refused and not read as bits.
std::optional<double> parse_gbps(std::string_view text) {
  const size_t start = std::min(text.find_first_of("bB"), text.size());
  const std::string unit = absl::AsciiStrToLower(std::string(text.substr(start)));
  const bool bits = unit.empty() || unit == "bit" || unit == "bit/s" || unit == "be" ||
                    (text[start] == 'b' && (unit == "b" || unit == "b/s" || unit == "bps"));
  return bits ? parse_quantity(text.substr(0, start), kRateUnits) : std::nullopt;
}

std::optional<uint64_t> parse_bytes(std::string_view text) {
  const std::optional<double> bytes = parse_quantity(text, kByteUnits);
  if (!bytes || *bytes != std::floor(*bytes)) return std::nullopt;
  return static_cast<uint64_t>(*bytes);
}

std::optional<double> parse_percent(std::string_view text) {
  const std::optional<double> percent = parse_quantity(text, std::array{Unit{"%", 1}});
  return percent ? std::optional(*percent / 100) : std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  return parse_quantity(text, std::array{Unit{"", 1}});
}

std::string format_time(Nanos time) {
  const auto nanos = static_cast<double>(time.count());
  for (const Unit& unit : kTimeUnits) {
    if (nanos >= unit.scale) return absl::StrFormat("%.4g%s", nanos / unit.scale, unit.name);
  }
  return "0";
}

}  // namespace braid
