#include "drivers/port/udp/inbox.h"

#include <netinet/udp.h>

#include <algorithm>

namespace braid::udp {

Inbox::Inbox(const Socket& socket, bool offload) : socket_(socket) {
  if (offload) net::try_option(socket.fd(), IPPROTO_UDP, UDP_GRO, 1);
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
    } else {
      rest_.buffer = nullptr;
    }
  }
  return count;
}

// Frees each buffer with its last datagram. A buffer's datagrams are nearly always released in one
// call, and that case needs no locked instruction.
void Inbox::release(std::span<const Datagram> datagrams) {
  for (size_t at = 0, run = 0; at < datagrams.size(); at += run) {
    auto* buffer = static_cast<Buffer*>(datagrams[at].buffer);
    for (run = 1; at + run < datagrams.size() && datagrams[at + run].buffer == buffer;) ++run;
    if (buffer == nullptr || (buffer->users != run && buffer->users.fetch_sub(run) != run))
      continue;
    buffer->owner == this ? free_.push_back(buffer) : buffer->owner->give_back(*buffer);
  }
}

size_t Inbox::buffers_in_use() const {
  size_t idle = free_.size();
  for (const Buffer* each = returned_; each != nullptr; each = each->next_returned) ++idle;
  return buffers_.size() - idle;
}

void Inbox::give_back(Buffer& buffer) {
  buffer.next_returned = returned_.load();
  while (!returned_.compare_exchange_weak(buffer.next_returned, &buffer)) {
  }
}

Inbox::Buffer& Inbox::take_buffer() {
  if (free_.empty()) {
    for (Buffer* each = returned_.exchange(nullptr); each != nullptr; each = each->next_returned) {
      free_.push_back(each);
    }
  }
  if (free_.empty()) return *buffers_.emplace_back(std::make_unique_for_overwrite<Buffer>());
  Buffer& buffer = *free_.back();
  free_.pop_back();
  return buffer;
}

void Inbox::arm(size_t index) {
  Slot& slot = slots_[index];
  slot.buffer = &take_buffer();
  slot.buffer->owner = this;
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
  for (cmsghdr* cmsg = CMSG_FIRSTHDR(&message.msg_hdr); cmsg != nullptr;
       cmsg = CMSG_NXTHDR(&message.msg_hdr, cmsg)) {
    // IPv4's traffic class comes as one byte, and everything else as an int.
    const int value =
        cmsg->cmsg_level == IPPROTO_IP ? *CMSG_DATA(cmsg) : load<int>(CMSG_DATA(cmsg));
    if (cmsg->cmsg_level == IPPROTO_UDP) {
      segment_bytes_ = value;
    } else {
      rest_.envelope.set_traffic_class(value);
    }
  }
  const bool is_run = rest_.size > segment_bytes_;
  slot.buffer->users.store(is_run ? (rest_.size + segment_bytes_ - 1) / segment_bytes_ : 1,
                           std::memory_order_relaxed);
  arm(opened_++);
}

}  // namespace braid::udp
