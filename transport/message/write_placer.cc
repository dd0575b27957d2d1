#include "transport/message/write_placer.h"

#include <algorithm>
#include <bitset>
#include <optional>

namespace braid {
namespace {

constexpr uint32_t kCacheLineBytes = 64;
constexpr uint32_t kWordBytes = 8;

/// One bit for each byte of a copy.
using ByteMask = std::bitset<wire::kMaxMtu>;

/// Marks the bytes of `copy` that `newer` has already placed.
void mark_placed(const InboundMessage& newer, const Copy& copy, uint32_t mtu,
                 std::optional<ByteMask>& mask) {
  const uint32_t placeable = newer.length - (newer.executed_batch != 0 ? 0 : newer.tail_bytes);
  const uint64_t end = std::min(copy.address + copy.length, newer.address + placeable);
  for (uint64_t from = std::max(copy.address, newer.address); from < end;) {
    const uint64_t posn = (from - newer.address) / mtu;
    const uint64_t to = std::min(end, newer.address + (posn + 1) * mtu);
    if (newer.is_whole() || newer.arrived.contains(posn)) {
      if (!mask) mask.emplace();
      *mask |= ~ByteMask() >> (mask->size() - (to - from)) << (from - copy.address);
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

/// Fixes where the write goes and how much of it is tail.
void begin(InboundMessage& write, const Mr& mr) {
  write.address = mr.translate(write.remote_address);
  using enum InboundMessage::Ordering;
  write.ordering = mr.reduction ? kNone : mr.relaxed_ordering ? kRelaxed : kStrict;
  if (write.ordering == kNone) return;
  write.tail_bytes = write.is_strict() && write.length <= kMaxTailBytes
                         ? write.length
                         : end_from_word(write, kCacheLineBytes);
}

}  // namespace

inline void WritePlacer::store(InboundMessage& write, const Copy& copy) {
  const int position = window_.position_of(write.msn);
  if (write.ordering != InboundMessage::Ordering::kNone && position + 1 < strict_end_) {
    store_around_newer(copy, position);
  } else {
    if (write.is_strict()) strict_end_ = std::max(strict_end_, position + 1);
    qp_.batches->open_batch().add(copy);
  }
}

void WritePlacer::place(InboundMessage& write, const Mr& mr, uint32_t offset, Bytes payload) {
  if (write.arrived.count() == 0) begin(write, mr);
  const uint32_t tail_offset = write.length - write.tail_bytes;
  const auto size = static_cast<uint32_t>(payload.size());
  const uint32_t body = std::clamp(tail_offset, offset, offset + size) - offset;
  if (body < size) {
    std::ranges::copy(payload.subspan(body), &write.tail[offset + body - tail_offset]);
  }
  if (body == 0) return;
  store(write, {.mover = mr.mover,
                .view = mr.view,
                .address = write.address + offset,
                .buffer = const_cast<uint8_t*>(payload.data()),  // A store only reads it.
                .length = body,
                .kind = mr.reduction ? Copy::Kind::kReduce : Copy::Kind::kStore,
                .reduction = mr.reduction,
                .owner = &owner_,
                .sequence = write.msn});
}

void WritePlacer::store_tail(InboundMessage& write, const Mr& mr) {
  const Copy tail{.mover = mr.mover,
                  .view = mr.view,
                  .address = write.address + write.length - write.tail_bytes,
                  .buffer = write.tail.data(),
                  .length = write.tail_bytes,
                  .kind = write.is_strict() ? Copy::Kind::kStoreAscending : Copy::Kind::kStore,
                  .owner = &owner_,
                  .sequence = write.msn,
                  .dependent = true};
  if (write.is_strict()) {
    store(write, tail);
    return;
  }
  // Even with relaxed ordering, programs poll the very last byte.
  const uint32_t cut = tail.length - end_from_word(write, kWordBytes);
  if (cut > 0) store(write, part_of(tail, 0, cut));
  Copy last = part_of(tail, cut, tail.length);
  last.kind = Copy::Kind::kStoreAscending;
  store(write, last);
}

// Plans the parts of `copy` that no newer strict write has placed. Newer relaxed writes do not
// count, because an older write may have overwritten their bytes since.
void WritePlacer::store_around_newer(Copy copy, int position) {
  std::optional<ByteMask> overwritten;
  for (int later = position + 1; later < strict_end_; ++later) {
    const InboundMessage* newer = window_.at(later);
    if (newer != nullptr && is_write(newer->operation) && newer->is_strict()) {
      mark_placed(*newer, copy, qp_.mtu, overwritten);
    }
  }
  if (!overwritten) {
    qp_.batches->open_batch().add(copy);
    return;
  }
  for (uint32_t from = 0, to = 0; from < copy.length; from = to) {
    const bool skip = overwritten->test(from);
    while (to < copy.length && overwritten->test(to) == skip) ++to;
    if (!skip) qp_.batches->open_batch().add(part_of(copy, from, to));
  }
}

}  // namespace braid
