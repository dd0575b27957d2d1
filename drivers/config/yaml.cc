#include "drivers/config/yaml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <numeric>
#include <ranges>
#include <set>

#include "drivers/config/units.h"
#include "drivers/config/yaml_outline.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::yaml {
namespace {

// A message quotes at most this many characters of a key or a value.
constexpr size_t kMaxQuoted = 60;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i <= b.size(); ++i) {
      const size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string quoted(const std::string& text) {
  return format("'{}{}'", absl::CHexEscape(text.substr(0, kMaxQuoted)),
                text.size() > kMaxQuoted ? "..." : "");
}

std::string advice_for(const std::string& unknown, const std::vector<Field>& fields) {
  const auto distance = [&](const Field& field) { return edit_distance(unknown, field.key); };
  const auto rank = [&](const Field& field) {
    const ptrdiff_t common_start = std::ranges::mismatch(unknown, field.key).in1 - unknown.begin();
    return std::pair(distance(field), -common_start);
  };
  const Field& nearest = *std::ranges::min_element(fields, {}, rank);
  if (distance(nearest) <= 1 + nearest.key.size() / 4) {
    return format("did you mean '{}'?", nearest.key);
  }
  return format("the nearest is '{}', and the keys here are {}", nearest.key,
                fmt::join(std::views::transform(fields, &Field::key), ", "));
}

// Names a cause that is hard to see in an editor and that yaml-cpp does not report, if there is
// one.
std::string invisible_cause(const std::string& text) {
  if (absl::StrContains(text, "\n\t")) return "; the file indents with tabs, and YAML needs spaces";
  if (const size_t at = text.find("\u00a0"); at != std::string::npos) {
    return format("; line {} has a non-breaking space",
                  1 + std::ranges::count(text.substr(0, at), '\n'));
  }
  if (absl::StrContains(text, "```"))
    return "; remove the ``` lines that came with it from Markdown";
  return "";
}

// YAML ends a line at a bare carriage return too, but yaml-cpp does not, and would take all that
// follows a comment for part of it. Text with zero bytes is UTF-16 or UTF-32, and is left alone.
std::string with_line_feeds(const std::string& text) {
  if (text.find('\0') != std::string::npos) return text;
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

template <class T>
std::optional<T> within(std::optional<T> value, T least, T most) {
  return value && *value >= least && *value <= most ? value : std::nullopt;
}

}  // namespace

Value::Value(const YAML::Node& node, std::string source, int line, std::string path)
    : node_(std::make_shared<YAML::Node>(node)),
      source_(std::move(source)),
      line_(line),
      path_(std::move(path)) {}

Value Value::load(const std::filesystem::path& file, Empty empty) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxFileBytes + 1, '\0');
  stream.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!stream.is_open() || stream.bad()) {
    throw UsageError(format("cannot read {}: {}", file.string(), std::strerror(errno)));
  }
  text.resize(stream.gcount());
  if (text.size() > kMaxFileBytes) throw UsageError(file.string() + " is larger than 1 MiB");
  return parse(text, file.string(), empty);
}

Value Value::parse(const std::string& content, const std::string& source, Empty empty) {
  const std::string text = with_line_feeds(content);
  try {
    check_outline(text);
    const Value root(YAML::Load(text), source, 1, "");
    if (root.node_->IsNull() && empty == Empty::kRefused) {
      root.fail("the file is empty" + invisible_cause(text));
    }
    return root;
  } catch (const OutlineFault& fault) {
    throw UsageError(
        format("{}:{}: {}{}", source, fault.line, fault.what(), invisible_cause(text)));
  } catch (const YAML::Exception& error) {
    throw UsageError(format("{}:{}: not valid YAML: {}{}", source, error.mark.line + 1,
                            absl::CHexEscape(error.msg), invisible_cause(text)));
  }
}

void Value::fail(const std::string& cause) const {
  throw UsageError(
      format("{}:{}: {}{}{}", source_, line_, path_, path_.empty() ? "" : ": ", cause));
}

template <class T>
T Value::require(std::optional<T> parsed, const std::string& expected) const {
  if (!parsed) fail(format("expected {}, not {}", expected, quoted(text())));
  return *parsed;
}

bool Value::is_scalar() const { return node_->IsScalar(); }

std::string Value::text() const {
  if (node_->IsNull()) fail("it has no value");
  if (!is_scalar()) fail("expected a single value, not a list or a mapping");
  return node_->Scalar();
}

bool Value::boolean() const {
  bool value = false;
  const bool valid = YAML::convert<bool>::decode(YAML::Node(absl::AsciiStrToLower(text())), value);
  return require(valid ? std::optional(value) : std::nullopt, "true or false");
}

uint64_t Value::integer(uint64_t least, uint64_t most) const {
  constexpr double kLargestExact = 0x1p53;
  const std::optional<double> value = within(parse_number(text()), 0.0, kLargestExact);
  std::optional<uint64_t> whole;
  if (value && *value == std::floor(*value)) whole = static_cast<uint64_t>(*value);
  return require(within(whole, least, most), format("a whole number from {} to {}", least, most));
}

double Value::number(double least, double most) const {
  return require(within(parse_number(text()), least, most),
                 format("a number from {} to {}", least, most));
}

Nanos Value::time(Nanos least, Nanos most) const {
  return require(within(parse_time(text()), least, most),
                 format("a time with its unit (ns, us, ms or s) from {} to {}", format_time(least),
                        format_time(most)));
}

double Value::gbps(double least, double most) const {
  return require(within(parse_gbps(text()), least, most),
                 format("bits a second with a unit (M, G or T) from {}G to {}G", least, most));
}

uint64_t Value::bytes(uint64_t least, uint64_t most) const {
  return require(within(parse_bytes(text()), least, most),
                 format("a size (such as 4096 or 1MiB) from {} to {} bytes", least, most));
}

double Value::probability() const {
  return require(within(parse_percent(text()), 0.0, 1.0),
                 "a percentage from 0% to 100%, with its %");
}

IpAddress Value::address() const { return require(IpAddress::parse(text()), "an IP address"); }

IpPrefix Value::prefix() const {
  return require(IpPrefix::parse(text()), "an IP address and prefix length, such as 10.1.0.5/24");
}

size_t Value::one_of(const std::vector<std::string_view>& words) const {
  const size_t index = std::ranges::find(words, absl::AsciiStrToLower(text())) - words.begin();
  return require(index < words.size() ? std::optional(index) : std::nullopt,
                 format("one of {}", fmt::join(words, ", ")));
}

std::vector<Value> Value::list(size_t fewest, size_t most) const {
  if (!node_->IsSequence() && !node_->IsNull()) fail("expected a list");
  if (node_->size() < fewest || node_->size() > most) {
    fail(format("expected {} to {} entries, not {}", fewest, most, node_->size()));
  }
  std::vector<Value> items;
  for (const YAML::Node& item : *node_) {
    items.push_back({item, source_, item.Mark().line + 1, format("{}[{}]", path_, items.size())});
  }
  return items;
}

// A mapping's own entries come first, and then those of each mapping that it merges, in the order
// of the list after "<<". The first entry with a key wins, which is the precedence that YAML
// defines.
void Value::collect(Entries& entries) const {
  if (!node_->IsMap() && !node_->IsNull()) fail("expected keys and values");
  std::map<std::string, int> lines;
  std::optional<Value> merged;
  for (const auto& entry : *node_) {
    const int line = entry.first.Mark().line + 1;
    const Value key(entry.first, source_, line, path_);
    const std::string name = absl::AsciiStrToLower(key.text());
    if (const auto [earlier, is_new] = lines.try_emplace(name, line); !is_new) {
      key.fail(format("the key {} is given twice; it is also on line {}", quoted(name),
                      earlier->second));
    }
    Value value(entry.second, source_, line, path_);
    if (name == "<<") {
      merged = std::move(value);
    } else {
      entries.emplace_back(name, std::move(value));
    }
  }
  if (!merged) return;
  const auto merge = [&](const YAML::Node& source) {
    if (!source.IsMap() && !source.IsNull()) {
      merged->fail("'<<' takes a mapping or a list of mappings, such as *a or [*a, *b]");
    }
    Value(source, source_, merged->line_, path_).collect(entries);
  };
  if (merged->node_->IsSequence()) {
    for (const YAML::Node& source : *merged->node_) merge(source);
  } else {
    merge(*merged->node_);
  }
}

void Value::read(const std::vector<Field>& fields) const {
  if (is_scalar() && !fields.empty()) {
    fail(format("expected keys and values, such as {{{}: ...}}, not {}", fields.front().key,
                quoted(text())));
  }
  Entries entries;
  collect(entries);
  for (const auto& [key, value] : entries) {
    if (std::ranges::find(fields, key, &Field::key) == fields.end()) {
      value.fail(
          format("unknown key {}; {}", quoted(key), advice_for(key.substr(0, kMaxQuoted), fields)));
    }
  }
  for (const Field& field : fields) {
    const auto entry = std::ranges::find(entries, field.key, &Entries::value_type::first);
    if (entry != entries.end()) {
      entry->second.path_ += format("{}{}", path_.empty() ? "" : ".", field.key);
      field.read(entry->second);
    } else if (field.required) {
      fail(format("the key '{}' is missing", field.key));
    }
  }
}

std::map<std::string, std::string> Value::scalars() const {
  std::map<std::string, std::string> found;
  if (node_->IsSequence()) {
    for (const Value& item : list(0, SIZE_MAX)) found.merge(item.scalars());
  } else if (is_scalar()) {
    found[path_] = text();
  } else {
    Entries entries;
    collect(entries);
    std::set<std::string> seen;
    for (auto& [key, value] : entries) {
      value.path_ += format("{}{}", path_.empty() ? "" : ".", key);
      if (seen.insert(key).second) found.merge(value.scalars());
    }
  }
  return found;
}

Value Value::with_entries(const std::string& more) const {
  if (!node_->IsMap() && !node_->IsNull()) fail("expected keys and values");
  YAML::Node both(YAML::NodeType::Map);
  for (const YAML::Node& mapping : {YAML::Load(more), *node_}) {
    for (const auto& entry : mapping) both.force_insert(entry.first, entry.second);
  }
  return {both, source_, line_, path_};
}

std::string Value::block_text() const {
  if (node_->size() == 0) return "";
  YAML::Node copy = YAML::Clone(*node_);
  copy.SetStyle(YAML::EmitterStyle::Block);
  return YAML::Dump(copy) + '\n';
}

Field required(Field field) {
  field.required = true;
  return field;
}

Field only_if(std::function<bool()> allowed, std::string cause, Field field) {
  field.read = [allowed = std::move(allowed), cause = std::move(cause),
                read = std::move(field.read)](const Value& value) {
    if (!allowed()) value.fail(cause);
    read(value);
  };
  return field;
}

}  // namespace braid::yaml
