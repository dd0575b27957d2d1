#include <gmock/gmock.h>

#include "drivers/control/device.h"

namespace braid::device {
namespace {

/// Receives what it sends, one packet at a time.
class MirrorPort final : public Port {
 public:
  size_t receive(std::span<Datagram> burst, Nanos /*now*/) override {
    burst[0] = datagram_;
    return std::exchange(sent_, 0);
  }
  std::span<Datagram> transmit_buffers(Nanos /*now*/) override { return {&datagram_, 1 - sent_}; }
  void take_buffers(size_t /*count*/) override {}
  size_t send(std::span<const Datagram> packets, Nanos /*now*/) override {
    datagram_ = packets.front();
    return sent_ = 1;
  }
  void release(std::span<const Datagram> /*datagrams*/) override {}
  bool flush(Nanos /*now*/) override { return false; }
  bool maintain(Nanos /*now*/) override { return true; }
  int wake_fd() const override { return -1; }
  void set_wakeups(bool /*on*/) override {}

 private:
  std::array<uint8_t, wire::kMaxPacketBytes> bytes_{};
  Datagram datagram_{.data = bytes_.data()};
  size_t sent_ = 0;
};

TEST(ManagementQp, KeepsTheOldestMessagesAndCountsTheRest) {
  constexpr uint32_t kSent = 5000;
  const IpAddress address = IpAddress::from_v4({10, 0, 0, 1});
  std::vector<PortQueues> ports(1);
  ports[0].push_back(std::make_unique<MirrorPort>());
  Device device({.name = "test",
                 .planes = {{.port = {.address = {address}}}},
                 .profiles = {{builtin_profile("default", kIdealHost).value_or(Profile{})}}},
                std::move(ports));
  ManagementQp& qp = device.management_qp();
  EXPECT_FALSE(qp.send(address, std::vector<uint8_t>(ManagementQp::kMaxBytes + 1)));

  Counters counted;
  const Nanos end = monotonic_now() + 60s;
  for (uint32_t n = 0; n < kSent;) {
    for (int batch = 0; batch < 1000; ++batch, ++n) ASSERT_TRUE(qp.send(address, bytes_of(n)));
    qp.flush();
    while (counted.rx_ud_packets + counted.rx_ud_no_receive < n && monotonic_now() < end) {
      counted = device.report().counters;
    }
  }
  EXPECT_GT(counted.rx_ud_packets, 0);
  EXPECT_GT(counted.rx_ud_no_receive, 0);
  EXPECT_TRUE(await_readable(qp.fd(), 0s));
  uint32_t read = 0;
  for (; const auto message = qp.receive(); ++read) {
    EXPECT_EQ(message->peer, address);
    EXPECT_THAT(message->payload(), testing::ElementsAre(read % 256, read / 256, 0, 0));
  }
  EXPECT_EQ(read, counted.rx_ud_packets);
}

}  // namespace
}  // namespace braid::device
