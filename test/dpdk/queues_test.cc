// Ports of several queues, on both ends of a real vhost link.

#include <gtest/gtest.h>

#include <csignal>

#include "drivers/os/system.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/dpdk/eal.h"
#include "test/support/lab.h"

namespace braid::test {
namespace {

using Queues = std::vector<std::unique_ptr<Port>>;

void send_byte(Port& port, const IpAddress& peer, uint8_t byte) {
  Datagram& datagram = port.transmit_buffers(monotonic_now()).front();
  datagram.envelope = {peer, 0xc000};
  datagram.data[0] = byte;
  datagram.size = 1;
  port.take_buffers(1);
  port.send({&datagram, 1}, monotonic_now());
}

TEST(Queues, EachCarriesDatagramsWithWhatAnotherHasLearnt) {
  constexpr uint32_t kQueues = 3;
  std::signal(SIGPIPE, SIG_IGN);
  const TemporaryDirectory scratch;
  setenv("RUNTIME_DIRECTORY", (scratch / "").c_str(), 1);
  const auto end = [](const std::string& device, const char* address) {
    return PortSettings{.device = device,
                        .address = *IpPrefix::parse(address),
                        .queues = kQueues,
                        .descriptors = 256,
                        .interrupts = true};
  };
  const std::array ends{
      end("net_vhost0,iface=" + scratch / "link", "127.9.0.1/24"),
      end("net_virtio_user0,packed_vq=1,in_order=1,path=" + scratch / "link", "127.9.0.2/24")};
  const dpdk::Eal eal({}, ends);
  const Queues vhost = dpdk::open_port(ends[0]);
  const Queues virtio = dpdk::open_port(ends[1]);
  ASSERT_EQ(vhost.size(), kQueues);
  ASSERT_TRUE(eventually([&] { return vhost[0]->maintain(monotonic_now()); }));

  const auto arrives = [&](uint32_t queue, const Queues& from, const Queues& to) {
    std::array<Datagram, Port::kBurst> burst;
    if (!eventually([&] {
          from[queue]->receive(burst, monotonic_now());
          from[queue]->flush(monotonic_now());
          to[queue]->flush(monotonic_now());
          return to[queue]->receive(burst, monotonic_now()) == 1;
        })) {
      return false;
    }
    EXPECT_EQ(burst[0].data[0], queue);
    to[(queue + 1) % kQueues]->release(std::span(burst).first(1));
    return true;
  };
  for (uint32_t queue = 0; queue < kQueues; ++queue) {
    send_byte(*virtio[queue], ends[0].address.address, queue);
    ASSERT_TRUE(arrives(queue, virtio, vhost));
    send_byte(*vhost[queue], ends[1].address.address, queue);
    ASSERT_TRUE(arrives(queue, vhost, virtio));
    EXPECT_EQ(virtio[queue]->counters.tx_frames, queue == 0 ? 2 : 1) << "only the first has to ask";
    EXPECT_GE(vhost[queue]->wake_fd(), 0);
    EXPECT_GE(virtio[queue]->wake_fd(), 0);
  }
}

}  // namespace
}  // namespace braid::test
