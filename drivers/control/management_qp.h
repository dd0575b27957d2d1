#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "drivers/os/system.h"
#include "drivers/worker/worker.h"

namespace braid::device {

/// A device's QP 1, for the control thread. It talks to QP 1 of other devices, or of its own, in UD
/// packets that may be lost, repeated or reordered. No client can send to it.
class ManagementQp final : private TagListener {
 public:
  static constexpr uint32_t kNumber = 1;
  static constexpr uint32_t kQkey = 0x80010000;
  static constexpr size_t kMaxBytes = 256;
  static constexpr size_t kMaxQueuedSends = 1024;

  /// A management datagram, to or from `peer`.
  struct Mad {
    Bytes payload() const { return Bytes(bytes).first(size); }

    IpAddress peer;
    uint32_t size;
    std::array<uint8_t, kMaxBytes> bytes;
  };

  explicit ManagementQp(Worker& worker);
  ~ManagementQp();

  /// Keeps the message for the next `flush`. False when the payload is too long.
  bool send(const IpAddress& peer, Bytes payload);

  /// Hands the messages to the worker, all in one call. A message is lost if kMaxQueuedSends are
  /// already waiting to leave.
  void flush();

  /// Readable while a message waits. When about 3,500 wait, newer ones are dropped.
  int fd() const { return pipe_.reader.get(); }

  /// Never blocks.
  std::optional<Mad> receive();

 private:
  bool enqueue(const roce::UdPacket& packet, const IpAddress& source) const;

  // Nothing completes: the sends are inline and unsignaled, and no receive is posted.
  void on_send_completion(const Completion& /*completion*/) override {}
  void on_receive_completion(const Completion& /*completion*/) override {}
  void on_failure(const Failure& /*failure*/) override {}
  void on_receive_wanted(bool /*wanted*/) override {}

  Worker& worker_;
  std::vector<Mad> outbox_;
  EventPipe pipe_;
  std::unique_ptr<UdQp> qp_;  // Owned by the worker's thread.
};

}  // namespace braid::device
