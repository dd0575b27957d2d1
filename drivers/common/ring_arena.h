#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/channel/protocol.h"
#include "drivers/common/account.h"
#include "drivers/os/system.h"

namespace braid::device {

class RingArena;

/// Whole pages of an arena, zero at first. Destroying this gives them back to the arena.
class RingMemory {
 public:
  uint8_t* data() const { return data_.get(); }

  template <class T>
  T& as() const {
    return *reinterpret_cast<T*>(data());
  }

  /// What the client needs to map the pages.
  channel::RingPlace place() const;
  Fd chunk_file() const;

  /// Covers these pages, and the daemon's private memory for the rings in them.
  Charge& charge() { return charge_; }

 private:
  friend class RingArena;

  struct Release {
    void operator()(uint8_t* data) const;

    RingArena* arena;
    uint32_t chunk;
    uint32_t order;  // The block has 2^order bytes.
  };

  Charge charge_;
  std::unique_ptr<uint8_t, Release> data_;
};

/// The memory of one client's rings. A process may have only 65,530 mappings by default, so rings
/// are carved from a few chunks, each at least twice the last. Only pages in use take memory.
class RingArena {
 public:
  /// Set as the daemon stops. The shims then need what is in their rings, to flush their requests.
  static inline bool keep_freed_rings = false;

  explicit RingArena(std::shared_ptr<Account> account = Account::unlimited())
      : account_(std::move(account)) {}
  RingArena(const RingArena&) = delete;

  /// The arena must outlive the result, which is charged for `private_bytes` too.
  RingMemory allocate(size_t bytes, uint64_t private_bytes = 0);

 private:
  friend class RingMemory;

  static constexpr size_t kFirstChunkBytes = 4 << 20;

  struct Block {
    uint8_t* data;
    uint32_t chunk;
  };

  struct Chunk {
    Charge charge;
    SharedMemory file;
  };

  Block carve(size_t bytes);

  const std::shared_ptr<Account> account_;
  std::vector<Chunk> chunks_;
  size_t unused_bytes_ = 0;                  // At the end of the last chunk.
  std::array<std::vector<Block>, 64> free_;  // By order.
};

}  // namespace braid::device
