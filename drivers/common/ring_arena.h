#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "drivers/channel/protocol.h"
#include "drivers/common/account.h"
#include "drivers/os/system.h"

namespace braid::device {

class RingArena;

/// Whole pages of an arena, zero at first, which go back to it with this.
class RingMemory {
 public:
  RingMemory() = default;
  RingMemory(RingMemory&& other) noexcept { *this = std::move(other); }
  RingMemory& operator=(RingMemory&& other) noexcept {
    std::swap(arena_, other.arena_);
    std::swap(data_, other.data_);
    std::swap(chunk_, other.chunk_);
    std::swap(order_, other.order_);
    std::swap(charge_, other.charge_);
    return *this;
  }
  ~RingMemory();

  uint8_t* data() const { return data_; }

  template <class T>
  T& as() const {
    return *reinterpret_cast<T*>(data_);
  }

  /// What the client needs to find it.
  channel::RingPlace place() const;
  Fd chunk_file() const;

  /// For these pages, and for whatever else the daemon needs on account of the rings in them.
  Charge& charge() { return charge_; }

 private:
  friend class RingArena;

  RingArena* arena_ = nullptr;
  uint8_t* data_ = nullptr;
  uint32_t chunk_ = 0;
  uint32_t order_ = 0;  // It has 2^order bytes.
  Charge charge_;
};

/// The memory of one client's rings. A process may have only 65,530 mappings by default, so rings
/// are carved from a few chunks, each at least twice the last. Only pages in use take memory.
class RingArena {
 public:
  explicit RingArena(std::shared_ptr<Account> account = Account::unlimited())
      : account_(std::move(account)) {}
  RingArena(const RingArena&) = delete;
  RingArena& operator=(const RingArena&) = delete;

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
  void give_back(const RingMemory& memory);

  const std::shared_ptr<Account> account_;
  std::vector<Chunk> chunks_;
  size_t unused_bytes_ = 0;                  // At the end of the last chunk.
  std::array<std::vector<Block>, 64> free_;  // By order.
};

}  // namespace braid::device
