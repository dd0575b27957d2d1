#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>

#include "transport/copy/mover.h"

namespace braid {

/// Permissions of an MR or a QP, as a set of bits.
enum Access : uint8_t {
  kLocalRead = 0,
  kLocalWrite = 1,
  kRemoteWrite = 2,
  kRemoteRead = 4,
  kRemoteAtomic = 8,
};

/// With this bit in a key, its owner promises that a write of up to kMaxTailBytes appears in
/// ascending order. A requester may then send several adjacent writes as one.
inline constexpr uint32_t kAscendingKey = 1U << 31;

/// A memory region. One key serves as its lkey and its rkey.
struct Mr {
  Mover* mover = nullptr;
  uint64_t pd = 0;
  uint64_t iova = 0;     // The address that requests use for the first byte,
  uint64_t address = 0;  // and where that byte is in the program.
  uint64_t length = 0;
  uint8_t access = 0;
  bool relaxed_ordering = false;
  const MemoryView* view = nullptr;  // For a mover that has mapped the MR.
  Reduction reduction;               // If there is one, writes to this key combine.

  uint64_t translate(uint64_t requested) const { return address + (requested - iova); }
};

/// Stands for an MR that has gone. It has no mover, so a copy that is planned with it fails.
inline constexpr Mr kGoneMr;

/// Consulted for every copy that is planned. So once an MR has been removed from an idle client,
/// nothing touches its memory.
class MrTable {
 public:
  /// False when the key is taken.
  bool add(uint32_t key, const Mr& mr) {
    recent_ = nullptr;
    return mrs_.try_emplace(key, mr).second;
  }
  void remove(uint32_t key) {
    recent_ = nullptr;
    mrs_.erase(key);
  }
  size_t size() const { return mrs_.size(); }

  /// The MR, if it is in `pd`, covers the range and allows `access`; otherwise null. The
  /// pointer lasts until the table changes.
  const Mr* find(uint32_t key, uint64_t pd, uint64_t address, uint64_t length,
                 Access access) const {
    if ((recent_ == nullptr || recent_->first != key) && !look_up(key)) return nullptr;
    const Mr& mr = recent_->second;
    const bool covered =
        address >= mr.iova && length <= mr.length && address - mr.iova <= mr.length - length;
    const bool allowed = mr.pd == pd && (mr.access & access) == access;
    return covered && allowed ? &mr : nullptr;
  }

 private:
  using Map = absl::flat_hash_map<uint32_t, Mr>;

  [[gnu::noinline]] bool look_up(uint32_t key) const {
    const auto entry = mrs_.find(key);
    recent_ = entry != mrs_.end() ? &*entry : nullptr;
    return recent_ != nullptr;
  }

  Map mrs_;
  mutable const Map::value_type* recent_ = nullptr;  // A burst mostly has one key.
};

}  // namespace braid
