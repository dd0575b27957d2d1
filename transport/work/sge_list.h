#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "transport/work/work.h"

namespace braid {

/// A scatter/gather list, addressed as one run of bytes.
class SgeList {
 public:
  /// Takes at most kMaxSges. Empty ones are dropped, so their keys are never checked.
  void assign(std::span<const Sge> sges) {
    count_ = 0;
    bytes_ = 0;
    for (const Sge& sge : sges) {
      if (sge.length > 0) sges_[count_++] = sge;
      bytes_ += sge.length;
    }
  }

  uint64_t bytes() const { return bytes_; }

  /// Calls `visit(Sge)` for each piece of a range, until it returns false.
  template <class Visitor>
  bool for_each_piece(uint64_t offset, uint64_t length, Visitor visit) const {
    for (uint32_t i = 0; i < count_ && length > 0; ++i) {
      const Sge& sge = sges_[i];
      if (offset >= sge.length) {
        offset -= sge.length;
        continue;
      }
      const auto taken = static_cast<uint32_t>(std::min(length, sge.length - offset));
      if (!visit(Sge{sge.address + offset, taken, sge.key})) return false;
      length -= taken;
      offset = 0;
    }
    return true;
  }

 private:
  uint64_t bytes_ = 0;
  uint32_t count_ = 0;
  std::array<Sge, kMaxSges> sges_;
};

}  // namespace braid
