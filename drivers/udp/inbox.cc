#include "drivers/udp/inbox.h"

#include <netinet/udp.h>

#include <algorithm>

namespace braid::udp {

Inbox::Inbox(const Socket& socket, bool offload) : socket_(socket) {
  if (offload) socket.try_option(IPPROTO_UDP, UDP_GRO, 1);
  for (size_t index = 0; index < kMessages; ++index) arm(index);
}

size_t Inbox::receive(std::span<Datagram> burst) {
  const size_t left_over = hand_out(burst);
  if (left_over == burst.size()) return left_over;
  arrived_ = std::max(recvmmsg(socket_.fd(), messages_.data(), kMessages, 0, nullptr), 0);
  opened_ = 0;
  return left_over + hand_out(burst.subspan(left_over));
}

size_t Inbox::hand_out(std::span<Datagram> burst) {
  size_t count = 0;
  while (count < burst.size() && (rest_.buffer != nullptr || opened_ < arrived_)) {
    if (rest_.buffer == nullptr) open_message();
    Datagram& datagram = burst[count++] = rest_;
    if (rest_.size > segment_bytes_) {
      datagram.size = segment_bytes_;
      rest_.data += segment_bytes_;
      rest_.size -= segment_bytes_;
      ++static_cast<Buffer*>(rest_.buffer)->users;
    } else {
      rest_.buffer = nullptr;
    }
  }
  return count;
}

void Inbox::release(const Datagram& datagram) {
  auto* buffer = static_cast<Buffer*>(datagram.buffer);
  if (buffer != nullptr && --buffer->users == 0) buffer->owner->free_.push_back(buffer);
}

void Inbox::arm(size_t index) {
  if (free_.empty()) {
    free_.push_back(buffers_.emplace_back(std::make_unique_for_overwrite<Buffer>()).get());
  }
  Slot& slot = slots_[index];
  slot.buffer = free_.back();
  free_.pop_back();
  slot.buffer->owner = this;
  slot.buffer->users = 1;
  slot.room = {slot.buffer->bytes.data(), slot.buffer->bytes.size()};
  messages_[index].msg_hdr = {.msg_name = &slot.from,
                              .msg_namelen = sizeof slot.from,
                              .msg_iov = &slot.room,
                              .msg_iovlen = 1,
                              .msg_control = slot.control.data(),
                              .msg_controllen = slot.control.size()};
}

void Inbox::open_message() {
  const Slot& slot = slots_[opened_];
  mmsghdr& message = messages_[opened_];
  rest_ = {{slot.from.address(), slot.from.port()},
           slot.buffer->bytes.data(),
           message.msg_len,
           slot.buffer};
  segment_bytes_ = message.msg_len;
  for (cmsghdr* note = CMSG_FIRSTHDR(&message.msg_hdr); note != nullptr;
       note = CMSG_NXTHDR(&message.msg_hdr, note)) {
    // IPv4's traffic class comes as one byte, and everything else as an int.
    const int value =
        note->cmsg_level == IPPROTO_IP ? *CMSG_DATA(note) : load<int>(CMSG_DATA(note));
    if (note->cmsg_level == IPPROTO_UDP) {
      segment_bytes_ = value;
    } else {
      rest_.envelope.set_traffic_class(value);
    }
  }
  arm(opened_++);
}

}  // namespace braid::udp
