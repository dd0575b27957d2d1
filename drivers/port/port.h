#pragma once

#include <optional>
#include <span>
#include <string>

#include "drivers/port/counters.h"
#include "drivers/port/demux.h"
#include "transport/base/time.h"
#include "transport/wire/datagram.h"

namespace braid {

class CaptureWriter;

/// What was learnt when the port was opened. The same for all of its queues, and constant.
struct PortFacts {
  /// About what a worker moves where each packet crosses the kernel. See docs/performance.md.
  static constexpr uint32_t kGbpsThroughKernel = 5;

  std::string driver = "udp";  // Or the name of the DPDK driver.
  std::string mac;
  Steering steering = Steering::kNone;
  bool checksum_offload = false;
  bool direct_ethernet = false;
  bool shared_with_kernel = true;
  uint32_t link_gbps = 0;           // Zero if the link was down, or the device does not know.
  uint32_t most_gbps = UINT32_MAX;  // For one worker, whatever the link and its `capacity` allow.
  std::optional<int> numa_node;     // Of the packet pool.
};

/// One queue of a port, which joins a device to one plane. After construction, only one worker's
/// thread calls it. A port carries both Services, and a datagram for the port's own address comes
/// back through the port. RoCE must leave from the envelope's source port, always kRoceUdpPort,
/// because the ICRC covers that port.
class Port {
 public:
  static constexpr size_t kBurst = 64;

  /// How many buffers the caller may keep before it releases or sends them.
  static constexpr size_t kMaxHeld = 4096;

  /// How long frames wait for a device that takes none: long enough for a peer that has been
  /// descheduled. Then they are dropped, so that their QPs time out and QPs within this host go on.
  static constexpr Nanos kStallLimit = 50ms;

  virtual ~Port() = default;

  /// Called on the worker's thread before anything else.
  virtual void attach_thread() {}

  /// Fills up to kBurst datagrams and returns how many. Each keeps its buffer until released.
  virtual size_t receive(std::span<Datagram> burst, Nanos now) = 0;

  /// Datagrams whose `buffer` is null are skipped. They may be another queue's.
  virtual void release(std::span<const Datagram> datagrams) = 0;

  /// Offers empty buffers to fill. There are none while the port is backed up.
  virtual std::span<Datagram> transmit_buffers(Nanos now) = 0;

  /// The first `count` of the buffers on offer become the caller's, until it gives them to `send`.
  virtual void take_buffers(size_t count) = 0;

  /// Takes back the buffers of the first packets, and sends those whose `data` is not null. Returns
  /// how many buffers it took: as many as it offers at once, or none while it is backed up.
  virtual size_t send(std::span<const Datagram> packets, Nanos now) = 0;

  /// Tries again to send what had to wait. Returns true while another call is needed soon.
  virtual bool flush(Nanos now) = 0;

  /// Called about every 100 ms. Returns whether the link is up.
  virtual bool maintain(Nanos now) = 0;

  /// A descriptor that becomes readable, edge-triggered, when a packet arrives while wake-ups are
  /// on; -1 for a port that must be polled. `maintain` may change the result, but only to or from
  /// -1.
  virtual int wake_fd() const = 0;
  virtual void set_wakeups(bool on) = 0;

  /// Counts the packet buffers that are in a ring or held. Queue 0 reports a pool that queues
  /// share.
  virtual size_t buffers_in_use() const { return 0; }

  PortFacts facts;
  PortCounters counters;
  CaptureWriter* capture = nullptr;  // Unless null, gets a copy of every frame.
};

}  // namespace braid
