#pragma once

#include <sys/eventfd.h>

#include <deque>
#include <vector>

#include "drivers/os/bare/fd.h"
#include "perf/null_port.h"
#include "transport/wire/format.h"

namespace braid::fuzz {

/// Gives back what is sent to its own address and drops the rest, so nothing leaves the process.
class MemoryPort final : public NullPort {
 public:
  explicit MemoryPort(const IpAddress& address) : address_(address) {}

  size_t receive(std::span<Datagram> burst, Nanos /*now*/) override {
    size_t count = 0;
    for (; count < burst.size() && !looped_.empty(); ++count) {
      auto& [envelope, bytes] = looped_.front();
      auto* buffer = new Buffer(std::move(bytes));
      burst[count] = {envelope, buffer->data(), static_cast<uint32_t>(buffer->size()), buffer};
      looped_.pop_front();
    }
    return count;
  }

  void release(std::span<const Datagram> datagrams) override {
    for (const Datagram& datagram : datagrams) delete static_cast<Buffer*>(datagram.buffer);
  }

  std::span<Datagram> transmit_buffers(Nanos /*now*/) override {
    for (size_t i = 0; i < burst_.size(); ++i) burst_[i] = {.data = room_[i].data()};
    return burst_;
  }

  // Every mover is immediate, so the buffers are back before they are next offered.
  size_t send(std::span<const Datagram> packets, Nanos /*now*/) override {
    for (const Datagram& datagram : packets) {
      if (datagram.data == nullptr || datagram.envelope.peer != address_) continue;
      looped_.emplace_back(datagram.envelope, Buffer(datagram.data, datagram.data + datagram.size));
    }
    return packets.size();
  }

  // A worker that has sent looks for packets before it sleeps, so this need never be written.
  int wake_fd() const override { return wake_.get(); }

 private:
  using Buffer = std::vector<uint8_t>;

  const IpAddress address_;
  const Fd wake_{eventfd(0, EFD_CLOEXEC)};
  std::array<Datagram, 4> burst_;
  std::vector<Buffer> room_{burst_.size(), Buffer(wire::kMaxPacketBytes)};
  std::deque<std::pair<Envelope, Buffer>> looped_;
};

}  // namespace braid::fuzz
