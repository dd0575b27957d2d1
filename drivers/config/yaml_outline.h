#pragma once

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "drivers/os/format.h"

namespace braid::yaml {

inline constexpr size_t kMaxDepth = 64;
inline constexpr size_t kMaxAliasedBytes = 1 << 20;

/// A fault of a file as a whole, on the line where it shows.
struct OutlineFault : std::runtime_error {
  OutlineFault(int at_line, const std::string& cause) : std::runtime_error(cause), line(at_line) {}

  int line;
};

/// Measures each node as the parser reports it, and expands no alias to do so.
class Outline final : public YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  /// The size of a node with its aliases expanded. Each node counts one byte besides its text.
  struct Extent {
    size_t bytes = 1;
    size_t depth = 0;  // Zero for a scalar.
  };

  struct Collection {
    Anchor anchor;
    Extent extent{.depth = 1};
  };

  void OnDocumentStart(Mark /*mark*/) override { ++documents_; }
  void OnDocumentEnd() override {}
  void OnNull(Mark /*mark*/, Anchor anchor) override { add(anchor, {}); }
  void OnSequenceStart(Mark mark, Text, Anchor anchor, Style) override { open(mark, anchor); }
  void OnSequenceEnd() override { close(); }
  void OnMapStart(Mark mark, Text, Anchor anchor, Style) override { open(mark, anchor); }
  void OnMapEnd() override { close(); }

  void OnScalar(Mark mark, Text /*tag*/, Anchor anchor, Text value) override {
    if (documents_ > 1) fail(mark, "the file holds more than one document");
    add(anchor, {.bytes = 1 + value.size()});
  }

  void OnAlias(Mark mark, Anchor anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) fail(mark, "an alias is inside the value that it stands for");
    const Extent extent = found->second;
    aliased_bytes_ += extent.bytes;
    if (aliased_bytes_ > kMaxAliasedBytes) {
      fail(mark, format("the aliases up to here stand for more than {} MiB; use fewer of them",
                        kMaxAliasedBytes >> 20));
    }
    require_room(mark, extent.depth);
    add(YAML::NullAnchor, extent);
  }

  [[noreturn]] static void fail(Mark mark, Text cause) { throw OutlineFault(mark.line + 1, cause); }

  void require_room(Mark mark, size_t levels) const {
    if (open_.size() + levels <= kMaxDepth) return;
    fail(mark, format("lists and mappings are nested more than {} deep; is a bracket left open?",
                      kMaxDepth));
  }

  void open(Mark mark, Anchor anchor) {
    require_room(mark, 1);
    open_.push_back({anchor});
  }

  void close() {
    const Collection closed = open_.back();
    open_.pop_back();
    add(closed.anchor, closed.extent);
  }

  void add(Anchor anchor, Extent node) {
    if (anchor != YAML::NullAnchor) anchored_[anchor] = node;
    if (open_.empty()) return;
    Extent& parent = open_.back().extent;
    parent.bytes += node.bytes;
    parent.depth = std::max(parent.depth, node.depth + 1);
  }

  std::vector<Collection> open_;       // Outermost first.
  std::map<Anchor, Extent> anchored_;  // Only nodes that have ended.
  size_t aliased_bytes_ = 0;
  int documents_ = 0;
};

/// Checks that `text` is one document and that, with every alias written out, it is at most
/// kMaxDepth deep and kMaxAliasedBytes longer. Any walk over such a document is therefore short.
/// Throws an OutlineFault, or yaml-cpp's exception for text that is not YAML.
inline void check_outline(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  Outline outline;
  // Stops after the second document: yaml-cpp finds endless empty ones in some broken input.
  if (parser.HandleNextDocument(outline)) parser.HandleNextDocument(outline);
}

}  // namespace braid::yaml
