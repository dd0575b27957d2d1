#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "transport/base/pool.h"
#include "transport/wire/format.h"

namespace braid {

/// Which packets of a message have arrived. Counting them would not do: a peer that sends one POSN
/// under two FSNs could then complete a message with a hole in it.
class PosnSet {
 public:
  using Block = std::array<uint64_t, wire::kMaxPacketsPerMessage / 64>;

  /// Longer messages borrow a Block for as long as they have holes.
  static constexpr uint32_t kInlinePackets = 256;

  PosnSet() = default;
  PosnSet(const PosnSet&) = delete;
  PosnSet& operator=(const PosnSet&) = delete;
  ~PosnSet() { release(); }

  /// Makes room for POSNs below `limit`. Called at most once, before the first insert.
  void reserve(uint32_t limit, Pool<Block>& pool) {
    if (limit <= kInlinePackets) return;
    pool_ = &pool;
    block_ = pool.acquire();
    std::fill_n(block_->begin(), (limit + 63) / 64, 0);
  }

  /// Gives the Block back. Only the count may be read afterwards.
  void release() {
    if (block_ != nullptr) pool_->release(std::exchange(block_, nullptr));
  }

  bool has_block() const { return block_ != nullptr; }
  uint32_t count() const { return count_; }

  bool contains(uint32_t posn) const {
    const uint64_t word = has_block() ? (*block_)[posn / 64] : words_[posn / 64];
    return ((word >> (posn % 64)) & 1) != 0;
  }

  /// The POSN is not in the set yet.
  void insert(uint32_t posn) {
    (has_block() ? (*block_)[posn / 64] : words_[posn / 64]) |= uint64_t{1} << (posn % 64);
    ++count_;
  }

 private:
  uint32_t count_ = 0;
  std::array<uint64_t, kInlinePackets / 64> words_{};
  Block* block_ = nullptr;
  Pool<Block>* pool_ = nullptr;
};

}  // namespace braid
