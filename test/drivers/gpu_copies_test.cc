// How staged stores become calls of a GPU's driver. The test lists the stores itself, because in a
// lab the timing decides which of them the copier finds together.

#include "drivers/shim/verbs/copier/gpu_copies.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "test/support/workload.h"

namespace braid::shim {
namespace {

using channel::StagedCopy;
using testing::ElementsAre;

constexpr uint32_t kPacket = 4096;
constexpr uint32_t kPackets = 64;

/// The length of each store that the driver was asked for.
std::vector<size_t> calls;

/// Its GPU memory is host memory, and its stores finish at once.
constexpr GpuDriver kDriver{
    .open =
        [](GpuContext context, GpuStream& stream) {
          stream.context = context;
          return 0;
        },
    .pin = [](GpuContext /*context*/, MutableBytes /*memory*/) { return 0; },
    .use = [](const GpuStream& /*stream*/) { return 0; },
    .store =
        [](const GpuStream& /*stream*/, uint64_t address, Bytes source) {
          std::ranges::copy(source, reinterpret_cast<uint8_t*>(address));
          calls.push_back(source.size());
          return 0;
        },
    .mark = [](const GpuStream& /*stream*/) { return 0; },
    .poll = [](const GpuStream& /*stream*/) { return 0; },
};

class GpuStores : public testing::Test {
 protected:
  GpuStores() {
    calls.clear();
    test::fill_random(ring, 1);
    const auto context = reinterpret_cast<GpuContext>(this);
    EXPECT_TRUE(allocations.hold({address_of(0), address_of(gpu.size()), context, true, true}, 0));
    EXPECT_EQ(copies.open(kDriver, 0, context), 0);
  }

  uint64_t address_of(size_t offset) const {
    return reinterpret_cast<uint64_t>(gpu.data()) + offset;
  }

  /// Stores a packet at each offset. The result must be that of storing them singly, in order.
  void store_at(const std::vector<size_t>& offsets) {
    std::vector<uint8_t> expected = gpu;
    std::vector<StagedCopy> stores;
    for (const size_t offset : offsets) {
      const uint32_t in_ring = stores.size() * kPacket;
      stores.push_back({address_of(offset), in_ring, kPacket, StagedCopy::Kind::kStore});
      std::copy_n(&ring[in_ring], kPacket, &expected[offset]);
    }
    EXPECT_EQ(copies.make(stores, host).count, stores.size());
    EXPECT_TRUE(test::same_bytes(gpu, expected));
  }

  std::vector<uint8_t> ring = std::vector<uint8_t>(kPackets * kPacket);
  std::vector<uint8_t> gpu = std::vector<uint8_t>(2 * ring.size());
  AllocationTable allocations;
  HostCopies host{-1, ring.data()};
  GpuCopies copies{allocations, ring};
};

TEST_F(GpuStores, TakeOneCallForEachMessageWhateverTheOrderOfThePackets) {
  constexpr size_t kMessageBytes = kPackets / 2 * kPacket;
  std::vector<size_t> offsets;
  for (size_t offset = 0; offset < kMessageBytes; offset += kPacket) {
    offsets.insert(offsets.end(), {offset, 2 * kMessageBytes + offset});
  }
  std::ranges::shuffle(offsets, std::mt19937(1));
  store_at(offsets);
  EXPECT_THAT(calls, ElementsAre(kMessageBytes, kMessageBytes));
}

TEST_F(GpuStores, KeepTheirOrderWhereTheyOverlap) {
  store_at({kPacket, 2 * kPacket, kPacket / 2});
  EXPECT_THAT(calls, ElementsAre(2 * kPacket, kPacket));
}

}  // namespace
}  // namespace braid::shim
