#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "drivers/channel/protocol.h"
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

 private:
  friend class RingArena;

  RingArena* arena_ = nullptr;
  uint8_t* data_ = nullptr;
  uint32_t chunk_ = 0;
  uint32_t order_ = 0;  // It has 2^order bytes.
};

/// The memory of one client's rings. A process may have only 65,530 mappings by default, so rings
/// are carved from a few chunks, each at least twice the last. Only pages in use take memory.
class RingArena {
 public:
  RingArena() = default;
  RingArena(const RingArena&) = delete;
  RingArena& operator=(const RingArena&) = delete;

  /// The arena must outlive the result.
  RingMemory allocate(size_t bytes);

 private:
  friend class RingMemory;

  static constexpr size_t kFirstChunkBytes = 4 << 20;

  struct Block {
    uint8_t* data;
    uint32_t chunk;
  };

  Block carve(size_t bytes);
  void give_back(const RingMemory& memory);

  std::vector<SharedMemory> chunks_;
  size_t unused_bytes_ = 0;                  // At the end of the last chunk.
  std::array<std::vector<Block>, 64> free_;  // By order.
};

}  // namespace braid::device
