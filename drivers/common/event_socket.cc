#include "drivers/common/event_socket.h"

#include <sys/socket.h>

#include <algorithm>

#include "drivers/os/error.h"

namespace braid::device {
namespace {

constexpr uint64_t kKernelBufferBytes = 208 << 10;

// The kernel takes this many bytes whole or not at all, so no event is ever split.
constexpr size_t kPieceBytes = 2048;

}  // namespace

Fd one_way_socket(Fd& reader) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  reader = Fd(ends[0]);
  shutdown(ends[1], SHUT_RD);
  return Fd(ends[1]);
}

void EventFlusher::deliver() {
  for (const epoll_event& event : poller_.wait(0ns)) sockets_.at(event.data.fd)->flush();
}

EventSocket::EventSocket(EventFlusher& event_flusher, const std::shared_ptr<Account>& account)
    : event_flusher_(event_flusher),
      charge_(account, {.descriptors = 1, .memory_bytes = kKernelBufferBytes + kMaxBacklogBytes}),
      writer_(one_way_socket(reader_)) {
  event_flusher_.sockets_[writer_.get()] = this;
}

EventSocket::~EventSocket() {
  if (backed_up_) event_flusher_.poller_.remove(writer_.get());
  event_flusher_.sockets_.erase(writer_.get());
}

bool EventSocket::try_send(Bytes bytes) const {
  return ::send(writer_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ||
         errno != EAGAIN;
}

void EventSocket::send(Bytes event) const {
  if (!backed_up_ && try_send(event)) return;
  const std::lock_guard lock(mutex_);
  if (backlog_.size() + event.size() > kMaxBacklogBytes) return;
  if (!backed_up_) {
    epoll_event room{.events = EPOLLOUT, .data = {.fd = writer_.get()}};
    if (epoll_ctl(event_flusher_.fd(), EPOLL_CTL_ADD, writer_.get(), &room) != 0) return;
    backed_up_ = true;
  }
  backlog_.insert(backlog_.end(), event.begin(), event.end());
}

void EventSocket::flush() {
  const std::lock_guard lock(mutex_);
  while (!backlog_.empty()) {
    const size_t size = std::min(backlog_.size(), kPieceBytes);
    if (!try_send(Bytes(backlog_).first(size))) return;
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(size));
  }
  event_flusher_.poller_.remove(writer_.get());
  backed_up_ = false;
}

}  // namespace braid::device
