#include "transport/message/write_placer.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

namespace braid {
namespace {

constexpr uint32_t kCacheLineBytes = 64;
constexpr uint32_t kWordBytes = 8;

/// Ranges of a copy's bytes, each as its begin and its end.
using Ranges = absl::InlinedVector<std::pair<uint32_t, uint32_t>, 16>;

/// Adds the ranges of `copy` that `newer` has already placed.
void add_placed(const InboundMessage& newer, const Copy& copy, uint32_t mtu, Ranges& ranges) {
  const uint32_t placeable = newer.length - (newer.executed_batch != 0 ? 0 : newer.tail_bytes);
  const uint64_t end = std::min(copy.address + copy.length, newer.address + placeable);
  for (uint64_t from = std::max(copy.address, newer.address); from < end;) {
    const uint64_t posn = (from - newer.address) / mtu;
    const uint64_t to = std::min(end, newer.address + (posn + 1) * mtu);
    if (newer.is_whole() || newer.arrived.contains(posn)) {
      ranges.emplace_back(from - copy.address, to - copy.address);
    }
    from = to;
  }
}

/// The length of the end of `write` that has at least `bytes` and begins at an aligned word, or of
/// the whole write if that is less. A cut inside a word would let a program see it half written.
uint32_t end_from_word(const InboundMessage& write, uint32_t bytes) {
  const uint32_t before_cut = (write.address + write.length - bytes) % kWordBytes;
  return std::min(write.length, bytes + before_cut);
}

Copy part_of(Copy copy, uint32_t from, uint32_t to) {
  copy.address += from;
  copy.buffer += from;
  copy.length = to - from;
  return copy;
}

/// Whether all of the write appears in ascending order. The key's promise counts too, since the key
/// outlives a change of its MR to relaxed ordering.
bool ascends(const InboundMessage& write) {
  return write.length <= kMaxTailBytes && (write.is_strict() || (write.rkey & kAscendingKey) != 0);
}

/// Fixes where the write goes and how much of it is tail.
void begin(InboundMessage& write, const Mr& mr) {
  write.address = mr.translate(write.remote_address);
  using enum InboundMessage::Ordering;
  write.ordering = mr.reduction ? kNone : mr.relaxed_ordering ? kRelaxed : kStrict;
  if (write.ordering == kNone) return;
  write.tail_bytes = ascends(write) ? write.length : end_from_word(write, kCacheLineBytes);
}

}  // namespace

inline void WritePlacer::store(InboundMessage& write, const Mr& mr, uint32_t offset, Bytes bytes,
                               Copy::Kind kind) {
  const bool is_tail = offset >= write.length - write.tail_bytes;
  Batch& batch = qp_.batches->open_batch();
  batch.add_copy(kind, mr, write.address + offset, bytes, &owner_, write.msn, is_tail);
  const int position = window_.position_of(write.msn);
  if (write.ordering != InboundMessage::Ordering::kNone && position + 1 < strict_end_) {
    spare_newer_bytes(batch.copies, position);
  } else if (write.is_strict()) {
    strict_end_ = std::max(strict_end_, position + 1);
  }
}

void WritePlacer::place(InboundMessage& write, const Mr& mr, uint32_t offset, Bytes payload) {
  if (write.arrived.count() == 0) begin(write, mr);
  const uint32_t tail_offset = write.length - write.tail_bytes;
  const auto size = static_cast<uint32_t>(payload.size());
  const uint32_t body = std::clamp(tail_offset, offset, offset + size) - offset;
  if (body < size) {
    // GCC makes std::ranges::copy from a span a loop over single bytes.
    std::copy_n(&payload[body], size - body, &write.tail[offset + body - tail_offset]);
  }
  if (body == 0) return;
  store(write, mr, offset, payload.first(body),
        mr.reduction ? Copy::Kind::kReduce : Copy::Kind::kStore);
}

// Programs poll the very last byte of a write, so its last word always ascends. No more of a long
// or relaxed write does, because a GPU needs a copy for each such word.
void WritePlacer::store_tail(InboundMessage& write, const Mr& mr) {
  const Bytes tail(write.tail.data(), write.tail_bytes);
  const uint32_t ascending = ascends(write) ? tail.size() : end_from_word(write, kWordBytes);
  if (ascending < tail.size()) {
    store(write, mr, write.length - tail.size(), tail.first(tail.size() - ascending),
          Copy::Kind::kStore);
  }
  store(write, mr, write.length - ascending, tail.last(ascending), Copy::Kind::kStoreAscending);
}

// Cuts out of the last copy the bytes that a newer strict write has placed. Newer relaxed writes do
// not count, because an older write may have overwritten their bytes since.
[[gnu::noinline]] void WritePlacer::spare_newer_bytes(std::vector<Copy>& copies,
                                                      int position) const {
  const Copy copy = copies.back();
  Ranges overwritten;
  for (int later = position + 1; later < strict_end_; ++later) {
    const InboundMessage* newer = window_.at(later);
    if (newer != nullptr && is_write(newer->operation) && newer->is_strict()) {
      add_placed(*newer, copy, qp_.mtu, overwritten);
    }
  }
  if (overwritten.empty()) return;
  copies.pop_back();
  std::ranges::sort(overwritten);
  uint32_t from = 0;
  for (const auto& [begin, end] : overwritten) {
    if (from < begin) copies.push_back(part_of(copy, from, begin));
    from = std::max(from, end);
  }
  if (from < copy.length) copies.push_back(part_of(copy, from, copy.length));
}

}  // namespace braid
