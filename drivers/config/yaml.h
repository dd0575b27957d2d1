// Reads YAML strictly. Every fault is a UsageError of one line that names the file, the line, the
// key and the cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transport/base/ip_address.h"
#include "transport/base/time.h"

namespace YAML {  // NOLINT(readability-identifier-naming): yaml-cpp's.
class Node;
}

namespace braid::yaml {

class Value;

/// A key that a mapping may have, and what to do with its value.
struct Field {
  std::string_view key;
  std::function<void(const Value&)> read;
  bool required = false;
};

inline constexpr bool kRequired = true;

/// One node of a document. Ranges include both ends.
class Value {
 public:
  static constexpr size_t kMaxFileBytes = 1 << 20;

  enum class Empty : uint8_t { kRefused, kAllowed };

  static Value load(const std::filesystem::path& file, Empty empty = Empty::kRefused);

  /// `source` stands for the file's name in messages.
  static Value parse(const std::string& content, const std::string& source,
                     Empty empty = Empty::kRefused);

  [[noreturn]] void fail(const std::string& cause) const;

  bool is_scalar() const;
  std::string text() const;
  bool boolean() const;
  uint64_t integer(uint64_t least, uint64_t most) const;
  double number(double least, double most) const;
  Nanos time(Nanos least, Nanos most) const;
  double gbps(double least, double most) const;
  uint64_t bytes(uint64_t least, uint64_t most) const;
  IpAddress address() const;
  IpPrefix prefix() const;

  /// A percentage, as a fraction. It needs its sign, since a bare 0.1 could mean either.
  double probability() const;

  /// The index of the word, in any case.
  size_t one_of(const std::vector<std::string_view>& words) const;

  std::vector<Value> list(size_t fewest, size_t most) const;

  /// Reads a mapping, in the order of `fields` and not of the file, so that a later field may
  /// depend on an earlier one. Keys may be in any case. Unknown and repeated ones are faults.
  void read(const std::vector<Field>& fields) const;

  /// Every single value below this one, by its path.
  std::map<std::string, std::string> scalars() const;

  /// Returns this mapping plus the entries of `more`, which is the YAML text of another mapping.
  Value with_entries(const std::string& more) const;

  /// This mapping as YAML in UTF-8, to which more lines of entries can be added.
  std::string block_text() const;

 private:
  using Entries = std::vector<std::pair<std::string, Value>>;

  Value(const YAML::Node& node, std::string source, int line, std::string path);

  template <class T>
  T require(std::optional<T> parsed, const std::string& expected) const;

  /// Appends this mapping's entries. If two have the same key, the first counts.
  void collect(Entries& entries) const;

  std::shared_ptr<const YAML::Node> node_;
  std::string source_;
  int line_;
  std::string path_;  // Such as "devices[0].name".
};

Field required(Field field);

/// The field, refused with `cause` unless `allowed` holds when its turn to be read comes.
Field only_if(std::function<bool()> allowed, std::string cause, Field field);

// Fields that store their value.

template <class Integer>
Field integer_field(std::string_view key, Integer& to, uint64_t least, uint64_t most) {
  return {key, [=, &to](const Value& v) { to = static_cast<Integer>(v.integer(least, most)); }};
}

template <class Real>
Field number_field(std::string_view key, Real& to, double least, double most) {
  return {key, [=, &to](const Value& v) { to = static_cast<Real>(v.number(least, most)); }};
}

template <class Flag>
Field boolean_field(std::string_view key, Flag& to) {
  return {key, [&to](const Value& v) { to = v.boolean(); }};
}

inline Field time_field(std::string_view key, Nanos& to, Nanos least, Nanos most) {
  return {key, [=, &to](const Value& v) { to = v.time(least, most); }};
}

inline Field probability_field(std::string_view key, double& to) {
  return {key, [&to](const Value& v) { to = v.probability(); }};
}

/// For a type with a static `parse`, and a `kExpected` that describes what `parse` takes.
template <class T>
Field parsed_field(std::string_view key, T& to) {
  return {key, [&to](const Value& v) {
            const std::optional<T> parsed = T::parse(v.text());
            if (!parsed) v.fail(std::string("expected ") + T::kExpected);
            to = *parsed;
          }};
}

/// `words` are in the order of the enumerators.
template <class Enum>
Field choice_field(std::string_view key, Enum& to, std::vector<std::string_view> words) {
  return {key, [words = std::move(words), &to](const Value& v) {
            to = static_cast<Enum>(v.one_of(words));
          }};
}

}  // namespace braid::yaml
