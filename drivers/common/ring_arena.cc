#include "drivers/common/ring_arena.h"

#include <algorithm>
#include <bit>

#include "drivers/common/refusal.h"
#include "drivers/common/shutdown.h"

namespace braid::device {

RingMemory::~RingMemory() {
  if (arena_ != nullptr) arena_->give_back(*this);
}

channel::RingPlace RingMemory::place() const {
  const Mapping& chunk = arena_->chunks_[chunk_].file.mapping;
  return {chunk_, chunk.size(), static_cast<uint64_t>(data_ - chunk.data())};
}

Fd RingMemory::chunk_file() const { return duplicate(arena_->chunks_[chunk_].file.fd.get()); }

RingMemory RingArena::allocate(size_t bytes, uint64_t private_bytes) {
  const size_t page = getpagesize();
  RingMemory memory;
  // The daemon never touches the rest of the block.
  const size_t touched = (bytes + page - 1) / page * page;
  memory.charge_ = Charge(account_, {.memory_bytes = touched + private_bytes});
  bytes = std::bit_ceil(std::max(bytes, page));
  memory.order_ = std::countr_zero(bytes);
  std::vector<Block>& free = free_[memory.order_];
  if (free.empty()) free.push_back(carve(bytes));
  memory.data_ = free.back().data;
  memory.chunk_ = free.back().chunk;
  memory.arena_ = this;
  free.pop_back();
  return memory;
}

RingArena::Block RingArena::carve(size_t bytes) {
  if (bytes > unused_bytes_) {
    require(chunks_.size() < channel::kMaxRingChunks,
            "the rings of this open device fill its address space; destroy some queues", ENOMEM);
    const size_t least =
        chunks_.empty() ? kFirstChunkBytes : 2 * chunks_.back().file.mapping.size();
    const size_t size = std::max(bytes, least);
    chunks_.push_back({Charge(account_, {.descriptors = 1, .mappings = 1, .address_bytes = size}),
                       SharedMemory("braid-rings", size)});
    unused_bytes_ = size;
  }
  const Mapping& chunk = chunks_.back().file.mapping;
  uint8_t* data = chunk.data() + chunk.size() - unused_bytes_;
  unused_bytes_ -= bytes;
  return {data, static_cast<uint32_t>(chunks_.size() - 1)};
}

// A hole reads as zeros. A block that cannot be made one is not used again.
void RingArena::give_back(const RingMemory& memory) {
  if (daemon_is_stopping) return;
  if (madvise(memory.data_, size_t{1} << memory.order_, MADV_REMOVE) != 0) return;
  free_[memory.order_].push_back({memory.data_, memory.chunk_});
}

}  // namespace braid::device
