#pragma once

#include "drivers/port/port.h"

namespace braid {

/// Receives nothing and has no room to send. Tests and benchmarks override the part that they need.
class NullPort : public Port {
 public:
  size_t receive(std::span<Datagram> /*burst*/, Nanos /*now*/) override { return 0; }
  void release(std::span<const Datagram> /*datagrams*/) override {}
  std::span<Datagram> transmit_buffers(Nanos /*now*/) override { return {}; }
  void take_buffers(size_t /*count*/) override {}
  size_t send(std::span<const Datagram> /*packets*/, Nanos /*now*/) override { return 0; }
  bool flush(Nanos /*now*/) override { return false; }
  bool maintain(Nanos /*now*/) override { return true; }
  int wake_fd() const override { return -1; }
  void set_wakeups(bool /*on*/) override {}
};

}  // namespace braid
