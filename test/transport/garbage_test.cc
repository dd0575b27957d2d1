// Packets that are wrong in random ways, yet carry a correct mCRC.

#include "test/transport/pair.h"
#include "transport/framing/mcrc.h"

namespace braid::test {
namespace {

constexpr uint32_t kOpenBytes = 64 * 1024;

void spoil(Flight& flight, std::mt19937_64& random) {
  std::vector<uint8_t>& bytes = flight.bytes;
  if (random() % 8 == 0) bytes.resize(wire::kMcrcBytes + random() % (bytes.size() + 8));
  uint8_t& victim = bytes[random() % std::min<size_t>(bytes.size(), 68)];
  victim = random() % 2 == 0 ? victim + random() % 5 - 2 : random();
  if (random() % 8 == 0) bytes[0] = wire::kTransportMetaRoce | random() % 32;
  wire::seal(bytes);
}

/// One end's work. Only the middle of its buffer is registered.
class Side {
 public:
  Side(FakeHost& host, Endpoint& endpoint)
      : endpoint_(endpoint), buffer_(host.add_buffer(3 * kOpenBytes)), original_(buffer_.bytes) {
    const uint64_t start = buffer_.address(kOpenBytes);
    host.engine.mrs().remove(buffer_.key);
    host.engine.mrs().add(buffer_.key,
                          {&host.memory, FakeHost::kPd, start, start, kOpenBytes, kAllAccess});
  }

  void post(const Side& peer, std::mt19937_64& random) {
    const auto operation = static_cast<Operation>(random() % 8);
    const uint32_t length = is_atomic(operation) ? kAtomicBytes : random() % 5000;
    endpoint_.receive(edge(5000, random));
    endpoint_.access(operation, edge(length, random), peer.edge(length, random));
  }

  bool guards_intact() const {
    return same_bytes(Bytes(buffer_.bytes).first(kOpenBytes), Bytes(original_).first(kOpenBytes)) &&
           same_bytes(Bytes(buffer_.bytes).last(kOpenBytes), Bytes(original_).last(kOpenBytes));
  }

 private:
  Sge edge(uint32_t length, std::mt19937_64& random) const {
    return buffer_.sge(random() % 2 == 0 ? kOpenBytes : 2 * kOpenBytes - length, length);
  }

  Endpoint& endpoint_;
  const Buffer& buffer_;
  std::vector<uint8_t> original_;
};

TEST(Garbage, ReachesNoUnregisteredMemoryAndLeavesEachRequestOneCompletion) {
  constexpr size_t kRequests = 40;
  uint64_t failures = 0;
  for (uint64_t seed = 1; seed <= 1000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    TestBed bed({.mtu = 256,
                 .planes = static_cast<uint8_t>(1 + seed % 2),
                 .poll_interval = 1us * (seed % 3),
                 .limits = {.timeout = 100us},
                 .seed = seed});
    const std::array endpoints{&bed.a.add_qp(), &bed.b.add_qp()};
    for (Endpoint* each : endpoints) each->tag->set_unordered(seed % 5 == 0, seed % 7 == 0);
    bed.connect(*endpoints[0], *endpoints[1]);
    std::array sides{Side(bed.a, *endpoints[0]), Side(bed.b, *endpoints[1])};
    bed.faults = {.loss = 0.02, .reorder = 0.1, .duplicate = 0.05};
    bed.tamper = [&](Flight& flight) {
      if (random() % 30 == 0) spoil(flight, random);
    };
    for (size_t i = 0; i < 2 * kRequests; ++i) sides[i % 2].post(sides[1 - i % 2], random);
    bed.run_for(1ms);
    for (Endpoint* each : endpoints) each->qp->fail_all_tags({});
    bed.run_for(100us);

    for (const Endpoint* each : endpoints) {
      ASSERT_THAT(each->sends, SizeIs(kRequests));
      ASSERT_THAT(each->receives, SizeIs(kRequests));
    }
    ASSERT_TRUE(sides[0].guards_intact() && sides[1].guards_intact());
    ASSERT_EQ(bed.a.engine.messages_in_use() + bed.b.engine.messages_in_use(), 0);
    failures += bed.a.engine.counters().queue_failures;
  }
  EXPECT_GT(failures, 100) << "the garbage must get past validation";
}

}  // namespace
}  // namespace braid::test
