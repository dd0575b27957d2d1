#include <absl/strings/escaping.h>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

using enum Status;

std::vector<uint8_t> from_hex(const std::string& hex) {
  const std::string bytes = absl::HexStringToBytes(hex);
  return {bytes.begin(), bytes.end()};
}

IpAddress ip(std::string_view text) { return IpAddress::parse(text).value_or(IpAddress{}); }

// A send of "hello" with an immediate, before its ICRC.
constexpr std::string_view kHello =
    "65f0ffff0012345600abcdef1111111100654321deadbeef68656c6c6f000000";

// The IPv4 ICRCs are Scapy's. The IPv6 one is zlib's CRC of the fields that Linux's rxe masks.
TEST(RoceWire, EncodesTheSameBytesAsOtherImplementations) {
  const roce::UdPacket packet{.destination_qp = 0x123456,
                              .source_qp = 0x654321,
                              .qkey = 0x11111111,
                              .psn = 0xabcdef,
                              .solicited = true,
                              .immediate = 0xefbeadde};
  std::vector<uint8_t> bytes(64, 0xaa);
  uint32_t size = 0;
  std::ranges::copy(std::string_view("hello"), roce::encode(packet, 5, bytes.data(), size).begin());
  bytes.resize(size + roce::kIcrcBytes);

  roce::seal({ip("10.0.0.1"), ip("10.0.0.2")}, bytes);
  EXPECT_EQ(bytes, from_hex(std::string(kHello) + "0b79203b"));
  roce::seal({ip("fd00::1"), ip("fd00::2")}, bytes);
  EXPECT_EQ(bytes, from_hex(std::string(kHello) + "021b93d7"));
}

// A congestion notification from a ConnectX-4 Lx, whose capture the Scapy project publishes.
TEST(RoceWire, AcceptsTheIcrcOfARealNic) {
  const std::vector<uint8_t> packet =
      from_hex("8100ffff40000118000000000000000000000000000000000000000082fd002a");
  roce::Route route{ip("10.0.17.1"), ip("10.0.18.1"), 0, 0x718c4000};
  EXPECT_TRUE(roce::is_intact(route, packet));
  route.fragment_word = kUnnumbered;
  EXPECT_FALSE(roce::is_intact(route, packet));
}

/// A UD QP on host a, and QP 0x123456 on host b.
class UdTest : public testing::Test, public TestBed {
 protected:
  static constexpr uint32_t kQkey = 0x11111111;

  UdTest() { sender.qkey = receiver.qkey = kQkey; }

  void send(Sge from, SendRequest request = {}, uint32_t qkey = kQkey) {
    request.sges = {&from, 1};
    sender.post(request, {b.address(0), receiver.number(), qkey});
  }
  void receive(Sge into) { receiver.post(ReceiveRequest{.sges = {&into, 1}}); }

  void offer(std::vector<uint8_t> packet, uint16_t source_port = kRoceUdpPort,
             uint32_t fragment_word = kUnnumbered) {
    const Envelope from{a.address(0),     source_port,    10,
                        Ecn::kNotCapable, Service::kRoce, fragment_word};
    b.receive(0, {{from, std::move(packet)}});
  }

  Buffer& local = a.add_buffer(1 << 16);
  Buffer& remote = b.add_buffer(1 << 16);
  const Counters& counted = b.engine.counters();
  Endpoint on_a;
  Endpoint on_b;
  UdQp sender{a.engine.ud(), 0x654321, FakeHost::kPd, a.clients.front().batches, on_a};
  UdQp receiver{b.engine.ud(), 0x123456, FakeHost::kPd, b.clients.front().batches, on_b};
};

TEST_F(UdTest, ASendAndItsReceiveEachCompleteOnlyOnceTheirMoverHasFinished) {
  a.memory.stalled = b.memory.stalled = true;
  receive(remote.whole());
  send(local.sge(0, 100));
  run_for(1ms);
  EXPECT_THAT(on_a.sends, IsEmpty());
  a.memory.stalled = false;
  run_for(1ms);
  EXPECT_THAT(on_a.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_THAT(on_b.receives, IsEmpty());
  b.memory.stalled = false;
  ASSERT_TRUE(await_receives(on_b, 1));
  EXPECT_TRUE(
      same_bytes(Bytes(remote.bytes).subspan(roce::kGrhBytes, 100), Bytes(local.bytes).first(100)));
}

TEST_F(UdTest, AFlushWaitsForTheBatchesInFlight) {
  a.memory.stalled = true;
  send(local.sge(0, 100));
  run_for(1ms);
  sender.fail_soon({});
  run_for(1ms);
  EXPECT_THAT(on_a.sends, IsEmpty());
  a.memory.stalled = false;
  run_for(1ms);
  EXPECT_THAT(on_a.send_statuses(), ElementsAre(Status::kFlushed));
  EXPECT_EQ(a.engine.counters().tx_ud_packets, 0);
}

TEST_F(UdTest, SendsBeyondAFullQueueWaitForRoom) {
  const size_t count = 2 * options.batch_buffers;
  a.memory.stalled = true;
  for (size_t sent = 0; sent < count; ++sent) send(local.sge(0, 100));
  run_for(1ms);
  EXPECT_EQ(a.engine.batch_pool().buffers, options.batch_buffers);
  a.memory.stalled = false;
  EXPECT_TRUE(await_sends(on_a, count));
}

TEST_F(UdTest, AStalledReceiverKeepsPacketsUpToFourTimesItsLimit) {
  constexpr uint32_t kBytes = 8;
  constexpr uint32_t kStride = roce::kGrhBytes + kBytes;
  const size_t kept = 4 * options.batch_buffers;
  Buffer& landing = b.add_buffer((kept + 1) * kStride);
  b.memory.stalled = true;
  for (size_t index = 0; index <= kept; ++index) {
    receive(landing.sge(index * kStride, kStride));
    send(local.sge(index * kBytes, kBytes));
    run_for(20us);
  }
  run_for(1ms);
  EXPECT_EQ(counted.client_stalls, 1);
  EXPECT_EQ(counted.rx_ud_no_receive, 1);

  b.memory.stalled = false;
  ASSERT_TRUE(await_receives(on_b, kept));
  for (size_t index = 0; index < kept; ++index) {
    ASSERT_TRUE(same_bytes(Bytes(landing.bytes).subspan(index * kStride + roce::kGrhBytes, kBytes),
                           Bytes(local.bytes).subspan(index * kBytes, kBytes)));
  }
}

TEST_F(UdTest, TakesANumberedPacketAndShowsItsIpHeader) {
  receive(remote.whole());
  offer(from_hex("6440ffff0012345600000007111111110065432170696e67d8ab3510"), 50000, 0x718c4000);
  ASSERT_THAT(on_b.receive_statuses(), ElementsAre(kSuccess));
  EXPECT_EQ(on_b.receives[0].length, 44);
  EXPECT_EQ(on_b.receives[0].source_qp, 0x654321);
  EXPECT_FALSE(on_b.receives[0].solicited);
  EXPECT_TRUE(same_bytes(
      Bytes(remote.bytes).first(44),
      from_hex(std::string(40, '0') + "45280038718c40004011b4fe0a0000010a000002" + "70696e67")));
}

TEST_F(UdTest, TakesAPacketThatItsSendersKernelNumbered) {
  receive(remote.whole());
  offer(from_hex(std::string(kHello) + "0b79203b"), kRoceUdpPort, 0x12344000);
  ASSERT_THAT(on_b.receives, SizeIs(1));
  EXPECT_EQ(on_b.receives[0].immediate, 0xefbeadde);
  EXPECT_TRUE(on_b.receives[0].solicited);
}

TEST_F(UdTest, DropsEveryTruncationAndEveryWrongBit) {
  constexpr size_t kCongestionBits = 4;  // Switches may set them, so the ICRC leaves them out.
  receive(remote.whole());
  const std::vector<uint8_t> good = from_hex(std::string(kHello) + "0b79203b");
  size_t offered = 0;
  for (size_t at = 0; at < good.size(); ++at, ++offered) {
    offer({good.data(), good.data() + at});
    for (int bit = 0; bit < 8 && at != kCongestionBits; ++bit, ++offered) {
      std::vector<uint8_t> spoiled = good;
      spoiled[at] ^= 1 << bit;
      offer(spoiled);
    }
  }
  EXPECT_THAT(on_b.receives, IsEmpty());
  EXPECT_EQ(counted.rx_ud_malformed + counted.rx_ud_bad_icrc, offered);
}

TEST(UdPlanes, APacketOnAnotherPlaneThanTheFirstFindsNoQp) {
  TestBed bed({.planes = 2});
  std::vector<uint8_t> packet = from_hex(std::string(kHello) + "00000000");
  roce::seal({bed.a.address(1), bed.b.address(1)}, packet);
  const Envelope from{bed.a.address(1), kRoceUdpPort,   0,
                      Ecn::kNotCapable, Service::kRoce, kUnnumbered};
  bed.b.receive(1, {{from, packet}});
  EXPECT_EQ(bed.b.engine.counters().rx_ud_unknown_qp, 1);
  EXPECT_EQ(bed.b.engine.counters().rx_ud_bad_icrc, 0);
}

TEST_F(UdTest, CountsAnIntactPacketThatIsNoUdSendAsMalformed) {
  receive(remote.whole());
  std::vector<uint8_t> packet = from_hex(std::string(kHello) + "00000000");
  packet[0] = 0x04;  // An RC send.
  roce::seal({a.address(0), b.address(0)}, packet);
  offer(packet);
  EXPECT_EQ(counted.rx_ud_malformed, 1);
  EXPECT_THAT(on_b.receives, IsEmpty());
}

TEST_F(UdTest, CarriesEveryPaddingUpToTheMtu) {
  for (const uint32_t length : {0, 1, 2, 3, 4, 4095, 4096}) {
    receive(remote.sge(0, roce::kGrhBytes + length));
    send(local.sge(length, length));
    ASSERT_TRUE(await_receives(on_b, on_b.receives.size() + 1));
    EXPECT_EQ(on_b.receives.back().length, roce::kGrhBytes + length);
    EXPECT_TRUE(same_bytes(Bytes(remote.bytes).subspan(roce::kGrhBytes, length),
                           Bytes(local.bytes).subspan(length, length)));
  }
  EXPECT_THAT(on_a.send_statuses(), Each(kSuccess));
}

TEST_F(UdTest, CountsWhatItCannotDeliverAndKeepsTheReceive) {
  send(local.sge(0, 8));
  run_for(1s);
  EXPECT_EQ(counted.rx_ud_no_receive, 1);

  receive(remote.sge(0, roce::kGrhBytes + 8));
  send(local.sge(0, 9));
  send(local.sge(0, 8), {}, kQkey + 1);
  sender.post({}, {b.address(0), 77, kQkey});
  run_for(1ms);
  EXPECT_EQ(counted.rx_ud_too_long, 1);
  EXPECT_EQ(counted.rx_ud_wrong_key, 1);
  EXPECT_EQ(counted.rx_ud_unknown_qp, 1);
  EXPECT_THAT(on_b.receives, IsEmpty());

  send(local.sge(0, 8), {}, roce::kControlledQkey);  // Stands for the sender's own.
  ASSERT_TRUE(await_receives(on_b, 1));
}

TEST_F(UdTest, AFailedSendFlushesTheRestOfItsBurst) {
  a.memory.unmapped = Bytes(local.bytes).subspan(100, 1);
  send(local.sge(0, 8), {.signaled = false});
  send(local.sge(96, 8), {.signaled = false});
  send(local.sge(0, 8), {.signaled = false});
  EXPECT_THAT(take_output(a), SizeIs(1));
  EXPECT_THAT(on_a.send_statuses(), ElementsAre(kLocalProtection, kFlushed));
  EXPECT_EQ(on_a.sends[0].requests, 2);
  EXPECT_THAT(on_a.failures, SizeIs(1));
}

TEST_F(UdTest, ASendThatIsPostedWithAnErrorFailsInItsTurnAndIsNotSent) {
  send(local.sge(0, 8));
  send(local.sge(0, 8), {.error = kLocalOperation});
  send(local.sge(0, 8));
  EXPECT_THAT(take_output(a), SizeIs(1));
  EXPECT_THAT(on_a.send_statuses(), ElementsAre(kSuccess, kLocalOperation, kFlushed));
}

TEST_F(UdTest, ASendAboveTheMtuIsALengthError) {
  send(local.sge(0, roce::kMaxMtu + 1));
  EXPECT_THAT(take_output(a), IsEmpty());
  EXPECT_THAT(on_a.send_statuses(), ElementsAre(kLocalLength));
}

TEST_F(UdTest, AnUnregisteredReceiveFailsTheQp) {
  options.poll_interval = 100us;  // All three arrive in one burst.
  receive(remote.whole());
  receive({remote.address(), 64, remote.key + 1});
  receive(remote.whole());
  for (int i = 0; i < 3; ++i) send(local.sge(0, 8));
  ASSERT_TRUE(await_receives(on_b, 3));
  EXPECT_THAT(on_b.receive_statuses(), ElementsAre(kSuccess, kLocalProtection, kFlushed));
}

TEST_F(UdTest, AFloodLeavesRoomForConnections) {
  Endpoint& requester = a.add_qp();
  connect(requester, b.add_qp());
  for (int i = 0; i < 1000; ++i) send(local.sge(0, 8));
  requester.write(local.sge(0, 8), remote.sge(0, 8));
  const std::vector<Flight> flights = take_output(a);
  const auto write = std::ranges::find(flights, Service::kMetaRoce,
                                       [](const Flight& each) { return each.envelope.service; });
  EXPECT_LT(write - flights.begin(), Engine::kMaxBurst);
}

}  // namespace
}  // namespace braid::test
