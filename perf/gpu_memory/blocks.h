// The pattern of a KV cache's transfer: blocks of many sizes, scattered over two pools of memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

namespace braid::gpu_check {

struct Block {
  static constexpr uint32_t kLeastBytes = 32 << 10;
  static constexpr uint32_t kMostBytes = 256 << 10;

  size_t source;  // Each is an offset in its pool.
  size_t target;
  uint32_t bytes;
};

/// The blocks leave this much free at the start of each pool. It is no multiple of their slots, so
/// some blocks lie across two of a GPU's mappings.
inline constexpr size_t kReservedBytes = 100 << 10;

inline std::vector<Block> scatter_blocks(size_t count) {
  std::mt19937_64 random(1);
  std::vector<size_t> sources(count);
  std::iota(sources.begin(), sources.end(), 0);
  std::vector<size_t> targets = sources;
  std::ranges::shuffle(sources, random);
  std::ranges::shuffle(targets, random);
  const auto offset_of = [](size_t slot) { return kReservedBytes + slot * Block::kMostBytes; };
  std::uniform_int_distribution<uint32_t> kib(Block::kLeastBytes >> 10, Block::kMostBytes >> 10);
  std::vector<Block> blocks(count);
  for (size_t at = 0; at < count; ++at) {
    blocks[at] = {offset_of(sources[at]), offset_of(targets[at]), kib(random) << 10};
  }
  return blocks;
}

}  // namespace braid::gpu_check
