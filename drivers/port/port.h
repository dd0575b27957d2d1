#pragma once

#include <optional>
#include <span>
#include <string>

#include "drivers/port/counters.h"
#include "drivers/port/steering.h"
#include "transport/base/time.h"
#include "transport/wire/datagram.h"

namespace braid {

class CaptureWriter;

/// What opening a port came to. It is the same for all of its queues, and never changes.
struct PortFacts {
  /// About what a worker moves where each packet crosses the kernel. See docs/performance.md.
  static constexpr uint32_t kGbpsThroughKernel = 5;

  std::string driver = "udp";  // Or DPDK's name for its own.
  std::string mac;
  Steering steering = Steering::kNone;
  bool checksum_offload = false;
  bool takes_loans = false;  // Datagrams to send may borrow their payloads.
  bool direct_ethernet = false;
  bool shared_with_kernel = true;
  uint32_t most_gbps = UINT32_MAX;  // For one worker, whatever the link and its `capacity` allow.
  std::optional<int> numa_node;     // Of the packet pool.
};

/// One plane's way to the network. A datagram addressed to the port itself comes back through it.
/// It carries both Services, and sends RoCE from exactly the envelope's source port, which the ICRC
/// covers. That is always kRoceUdpPort.
/// This is one of the port's queues. After construction, only one worker's thread calls it.
class Port {
 public:
  static constexpr size_t kBurst = 64;

  /// How many received datagrams the caller may keep before it releases them.
  static constexpr size_t kMaxHeld = 4096;

  /// Long enough for a peer that has lost its core. After that, frames are dropped, so that QPs
  /// time out and those within this host go on.
  static constexpr Nanos kStallLimit = 50ms;

  virtual ~Port() = default;

  /// Called on the worker's thread before anything else.
  virtual void attach_thread() {}

  /// Fills up to kBurst datagrams and returns how many. Each keeps its buffer until released.
  virtual size_t receive(std::span<Datagram> burst, Nanos now) = 0;

  /// Datagrams whose `buffer` is null are skipped. They may be another queue's.
  virtual void release(std::span<const Datagram> datagrams) = 0;

  /// Empty datagrams to fill, which may be reordered. There are none while the port is backed up.
  virtual std::span<Datagram> transmit_buffers(Nanos now) = 0;

  /// Sends the first `count` of them.
  virtual void send(size_t count, Nanos now) = 0;

  /// Tries again to send what had to wait. True while it should be called again soon.
  virtual bool flush(Nanos now) = 0;

  /// Called about every 100 ms. Returns whether the link is up.
  virtual bool maintain(Nanos now) = 0;

  /// Becomes readable, edge-triggered, when a packet arrives while wake-ups are on. It is -1 for a
  /// port that has to be polled. `maintain` may change it, but only to or from -1.
  virtual int wake_fd() const = 0;
  virtual void set_wakeups(bool on) = 0;

  /// Zero when the device does not know.
  virtual uint32_t link_gbps() const = 0;

  /// Packet buffers that are in a ring, or held. Queues that share a pool leave it to the first.
  virtual size_t buffers_in_use() const { return 0; }

  PortFacts facts;
  PortCounters counters;
  CaptureWriter* capture = nullptr;  // Is shown every frame.
};

}  // namespace braid
