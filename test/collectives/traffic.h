#pragma once

#include <string>
#include <vector>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "test/support/lab.h"

namespace braid::test {

inline std::string in_build_tree(const char* path) {
  return program_directory().parent_path() / path;
}

/// Sets a lab's faults, and then tells whether a job's data really crossed its wire.
class Traffic {
 public:
  Traffic(const Lab& lab, int nodes, bool lossy) : lab_(lab), lossy_(lossy) {
    lab.set({lossy ? "--loss=1" : "--loss=0", lossy ? "--reorder=5" : "--reorder=0"});
    for (int node = 0; node < nodes; ++node) before_.push_back(lab.device(node).at("counters"));
  }

  uint64_t count(int node, const char* name) const {
    return lab_.counter(node, name) - before_[node].at(name).get<uint64_t>();
  }

  void expect_received(int node, uint64_t bytes) const {
    SCOPED_TRACE(format("on node {}", node));
    EXPECT_GE(count(node, "rx_payload_bytes"), bytes);
    if (!lossy_) return;
    EXPECT_GT(count(node, "injected_reorders"), 0);
    EXPECT_GT(count(node, "rx_needed_retransmits"), 0);
  }

 private:
  const Lab& lab_;
  const bool lossy_;
  std::vector<nlohmann::json> before_;
};

}  // namespace braid::test
