#include "perf/sweep/pattern.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <array>

#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::sweep {

Pattern::Pattern(const std::string& text) {
  if (text.size() > kMaxBytes)
    throw UsageError(format("--pattern has at most {} bytes", kMaxBytes));
  // The C library would take it for the letter, and the pattern would never match.
  if (absl::StrContains(absl::StrReplaceAll(text, {{R"(\\)", ""}}), R"(\d)")) {
    throw UsageError(R"(--pattern is as for grep -E, which has no \d; write [0-9])");
  }
  if (const int error = regcomp(&compiled_, text.c_str(), REG_EXTENDED)) {
    std::array<char, 200> why{};
    regerror(error, &compiled_, why.data(), why.size());
    throw UsageError(format("--pattern is not a regular expression: {}", why.data()));
  }
}

std::optional<double> Pattern::figure_in(const std::string& line) const {
  std::array<regmatch_t, 2> matches{};
  if (regexec(&compiled_, line.c_str(), matches.size(), matches.data(), 0) != 0) return {};
  const regmatch_t& found = matches[compiled_.re_nsub > 0 ? 1 : 0];
  if (found.rm_so < 0) return {};
  return parse_number(std::string_view(line).substr(found.rm_so, found.rm_eo - found.rm_so));
}

}  // namespace braid::sweep
