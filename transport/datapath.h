#pragma once

#include <memory>
#include <span>
#include <vector>

#include "transport/engine.h"
#include "transport/framing/icrc.h"

namespace braid {

/// Joins a framing, an engine and its clients' movers. It has no I/O, clock, thread or lock.
///
///   receive:   port -> Framing::open -> Engine::accept -> movers -> Engine::retire -> `spent`
///   transmit:  port -> Engine::plan -> movers -> Engine::retire -> Framing::seal -> `outgoing`
///
/// Its driver repeats:
///
///  1. Engine::set_time, never going back;
///  2. post work to Tags, `receive` each burst that has arrived, and `poll`;
///  3. Engine::run_timers;
///  4. `transmit` on each plane that has output, while its `outgoing` is empty;
///  5. give `spent` and `outgoing` to the ports;
///  6. wait for a packet, new work, a mover, room in a port, or Engine::next_deadline.
class Datapath {
 public:
  Datapath(const EngineSettings& settings, std::unique_ptr<Framing> framing);

  Engine& engine() { return engine_; }
  const Engine& engine() const { return engine_; }

  /// Takes up to Engine::kMaxBurst packets, and their buffers. Each comes back in `spent`.
  void receive(uint8_t plane, std::span<Datagram> burst);

  /// Takes as many of the first buffers as the engine has packets for, and returns how many. Each
  /// has room for EngineSettings::max_mtu plus wire::kMaxOverheadBytes, and comes back in
  /// `outgoing`.
  size_t transmit(uint8_t plane, std::span<Datagram> buffers);

  /// Retires the batches that movers have finished, and returns whether there were any. `receive`
  /// and `transmit` end with this, so with immediate movers no batch is in flight between calls.
  bool poll();

  /// The caller takes datagrams out of these. An outgoing one whose `data` is null is not to be
  /// sent, because its payload could not be loaded or its packet has been spilled.
  std::vector<Datagram>& spent(uint8_t plane) { return planes_[plane].spent; }
  std::vector<Datagram>& outgoing(uint8_t plane) { return planes_[plane].outgoing; }

 private:
  struct Buffers {
    std::vector<Datagram> spent;
    std::vector<Datagram> outgoing;
  };

  Framing& framing_of(const Datagram& packet) {
    return packet.envelope.service == Service::kRoce ? icrc_ : *framing_;
  }
  bool open(uint8_t plane, Datagram& packet, const uint8_t* upcoming);
  bool advance(BatchQueue& queue);
  void retire(Batch& batch);
  void spill_oldest();
  std::vector<Datagram>& taker_of(const Batch& batch) {
    return batch.direction == Batch::Direction::kTransmit ? outgoing(batch.plane)
                                                          : spent(batch.plane);
  }

  const std::unique_ptr<Framing> framing_;
  IcrcFraming icrc_;
  Engine engine_;
  std::vector<Buffers> planes_;
};

}  // namespace braid
