#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "transport/message/work.h"

namespace braid {

/// A scatter/gather list, addressed as one run of bytes.
class SegmentList {
 public:
  /// Takes at most kMaxSegments. Empty ones are dropped, so their keys are never checked.
  void assign(std::span<const Segment> segments) {
    count_ = 0;
    bytes_ = 0;
    for (const Segment& segment : segments) {
      if (segment.length > 0) segments_[count_++] = segment;
      bytes_ += segment.length;
    }
  }

  uint64_t bytes() const { return bytes_; }

  /// Calls `visit(Segment)` for each piece of a range, until it returns false.
  template <class Visitor>
  bool for_each_piece(uint64_t offset, uint64_t length, Visitor visit) const {
    for (uint32_t i = 0; i < count_ && length > 0; ++i) {
      const Segment& segment = segments_[i];
      if (offset >= segment.length) {
        offset -= segment.length;
        continue;
      }
      const auto taken = static_cast<uint32_t>(std::min(length, segment.length - offset));
      if (!visit(Segment{segment.address + offset, taken, segment.key})) return false;
      length -= taken;
      offset = 0;
    }
    return true;
  }

 private:
  uint64_t bytes_ = 0;
  uint32_t count_ = 0;
  std::array<Segment, kMaxSegments> segments_;
};

}  // namespace braid
