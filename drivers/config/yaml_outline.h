#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace braid::yaml {

inline constexpr size_t kMaxDepth = 64;
inline constexpr size_t kMaxAliasedBytes = 1 << 20;

/// A fault of a file as a whole, on the line where it shows.
struct OutlineFault : std::runtime_error {
  OutlineFault(int at_line, const std::string& cause) : std::runtime_error(cause), line(at_line) {}

  int line;
};

/// Checks that `text` is one document and that, with every alias written out, it is at most
/// kMaxDepth deep and kMaxAliasedBytes longer. Any walk over such a document is therefore short.
/// Throws an OutlineFault, or yaml-cpp's exception for text that is not YAML.
void check_outline(const std::string& text);

}  // namespace braid::yaml
