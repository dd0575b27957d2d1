#include <absl/strings/ascii.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "apps/common/config/daemon_config.h"
#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid::daemon {
namespace {

bool holds_a_name(const std::string& key, const std::string& text) {
  if (key.ends_with(".algorithm")) return text.find('/') != std::string::npos;
  constexpr std::array kKeys{"socket",   "job_sockets*", "*.name",
                             "*.device", "*.group",      "dpdk.eal_arguments*"};
  return std::ranges::any_of(
      kKeys, [&](const char* pattern) { return fnmatch(pattern, key.c_str(), 0) == 0; });
}

std::string usual_spelling(const std::string& text) {
  if (const auto number = parse_number(text)) return format("{}", *number);
  if (const auto time = parse_time(text)) return format("{}", time->count());
  if (const auto gbps = parse_gbps(text)) return format("{:.12g}", *gbps);
  if (const auto share = parse_percent(text)) return format("{}", *share);
  if (const auto prefix = IpPrefix::parse(text)) return prefix->to_string();
  std::string word = absl::AsciiStrToLower(text);
  if (word == "yes" || word == "y" || word == "on") return "true";
  if (word == "no" || word == "n" || word == "off") return "false";
  return word;
}

}  // namespace

std::map<std::string, std::string> written_in(const yaml::Value& root) {
  std::map<std::string, std::string> written = root.scalars();
  for (auto& [key, text] : written) {
    if (!holds_a_name(key, text)) text = usual_spelling(text);
  }
  return written;
}

std::string digest_of(const std::map<std::string, std::string>& written) {
  std::string all;
  for (const auto& [key, text] : written) all += format("{}: {}\n", key, text);
  return format("{:016x}", std::hash<std::string>()(all));
}

}  // namespace braid::daemon
