#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "drivers/port/port.h"
#include "drivers/port/udp/socket.h"

namespace braid::udp {

/// Reads one socket in batches. The kernel may pass a run of one flow's datagrams as one message,
/// and they then share a buffer.
class Inbox {
 public:
  /// `socket` must outlive the inbox.
  Inbox(const Socket& socket, bool offload);

  const Socket& socket() const { return socket_; }

  /// As in Port, except that the envelopes' `service` is not filled in.
  size_t receive(std::span<Datagram> burst);

  /// The datagrams may have been received by any inbox, on any thread.
  void release(std::span<const Datagram> datagrams);

  size_t buffers_in_use() const;

 private:
  static constexpr size_t kMessages = Port::kBurst;

  /// Left uninitialised, so only the pages that a message has filled take memory.
  struct Buffer {
    std::array<uint8_t, UINT16_MAX + 1> bytes;
    Inbox* owner;
    std::atomic<uint32_t> users;  // Its datagrams that have not been released.
    Buffer* next_returned;
  };

  /// What a message header points to.
  struct Slot {
    Buffer* buffer;
    iovec room;
    net::Endpoint from;
    alignas(cmsghdr) std::array<uint8_t, 2 * CMSG_SPACE(sizeof(int))> control;
  };

  size_t hand_out(std::span<Datagram> burst);
  void give_back(Buffer& buffer);
  Buffer& take_buffer();
  void arm(size_t index);
  void open_message();

  const Socket& socket_;
  std::vector<std::unique_ptr<Buffer>> buffers_;  // Grows only at a new high-water mark.
  std::vector<Buffer*> free_;                     // The last one freed is still in the cache.
  std::atomic<Buffer*> returned_ = nullptr;       // A stack of buffers that other inboxes freed.
  std::array<Slot, kMessages> slots_;
  std::array<mmsghdr, kMessages> messages_;
  size_t arrived_ = 0;  // Messages that the last call to the kernel filled.
  size_t opened_ = 0;

  Datagram rest_;  // What has not been handed out of the open message.
  uint32_t segment_bytes_ = 0;
};

}  // namespace braid::udp
