#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/memory/mapped_file.h"

namespace braid {

/// The part of a request that takes time in proportion to the size of an MR: populating the
/// daemon's mapping of the MR, or unmapping it. Any one thread may run it.
class PageWork {
 public:
  void add_populating(std::shared_ptr<const MappedFile> file) {
    bytes_ += file->view().bytes;
    to_populate_.push_back(std::move(file));
  }

  /// A file is unmapped by its last owner, so the caller must let go of `file` before run().
  void add_unmapping(std::shared_ptr<const MappedFile> file) {
    bytes_ += file->bytes_freed_at_most();
    to_unmap_.push_back(std::move(file));
  }

  /// Whether it could keep the control thread from other clients for over a fraction of a
  /// millisecond.
  bool is_long() const { return bytes_ > kMostBytesOfShortWork; }

  void run() {
    to_unmap_.clear();
    for (const auto& file : to_populate_) file->populate();
    to_populate_.clear();
  }

 private:
  static constexpr uint64_t kMostBytesOfShortWork = 2 << 20;

  std::vector<std::shared_ptr<const MappedFile>> to_populate_;
  std::vector<std::shared_ptr<const MappedFile>> to_unmap_;
  uint64_t bytes_ = 0;
};

}  // namespace braid
