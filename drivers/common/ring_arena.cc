#include "drivers/common/ring_arena.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "drivers/common/refusal.h"

namespace braid::device {

// Punches a hole, which reads as zeros. If that fails, the block is not used again.
void RingMemory::Release::operator()(uint8_t* data) const {
  if (RingArena::keep_freed_rings) return;
  const SharedMemory& file = arena->chunks_[chunk].file;
  if (fallocate(file.fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                data - file.mapping.data(), off_t{1} << order) != 0)
    return;
  arena->free_[order].push_back({data, chunk});
}

channel::RingPlace RingMemory::place() const {
  const Release& block = data_.get_deleter();
  const Mapping& chunk = block.arena->chunks_[block.chunk].file.mapping;
  return {block.chunk, chunk.size(), static_cast<uint64_t>(data() - chunk.data())};
}

Fd RingMemory::chunk_file() const {
  return duplicate(data_.get_deleter().arena->chunks_[place().chunk].file.fd.get());
}

RingMemory RingArena::allocate(size_t bytes, uint64_t private_bytes) {
  const size_t page = getpagesize();
  RingMemory memory;
  // The daemon never touches the rest of the block.
  const size_t touched = (bytes + page - 1) / page * page;
  memory.charge_ = Charge(account_, {.memory_bytes = touched + private_bytes});
  bytes = std::bit_ceil(std::max(bytes, page));
  const uint32_t order = std::countr_zero(bytes);
  std::vector<Block>& free = free_[order];
  if (free.empty()) free.push_back(carve(bytes));
  memory.data_ = {free.back().data, {this, free.back().chunk, order}};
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

}  // namespace braid::device
