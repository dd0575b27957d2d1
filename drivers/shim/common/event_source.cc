#include "drivers/shim/common/event_source.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include <array>

#include "drivers/shim/common/support.h"

namespace braid::shim {

int EventSource::open(Fd pipe) {
  from_daemon_.pipe = std::move(pipe);
  epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  return epoll_ && watch(from_daemon_) ? 0 : errno;
}

bool EventSource::watch(const Reader& reader) const {
  epoll_event readable{.events = EPOLLIN};
  return epoll_ctl(fd(), EPOLL_CTL_ADD, reader.pipe.get(), &readable) == 0;
}

int EventSource::current_pipe() {
  Reader& reader = *current_;
  const bool blocks = (fcntl(fd(), F_GETFL) & O_NONBLOCK) == 0;
  if (reader.blocks != blocks) {
    fcntl(reader.pipe.get(), F_SETFL, blocks ? 0 : O_NONBLOCK);
    reader.blocks = blocks;
  }
  return reader.pipe.get();
}

void EventSource::open_fallback() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  fallback_.pipe = Fd(ends[0]);
  fallback_writer_ = Fd(ends[1]);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  if (!watch(fallback_)) close_fallback();
}

// The daemon's pipe stays open, since another thread may be about to read it.
bool EventSource::switch_from(int pipe) {
  if (pipe != from_daemon_.pipe.get() || !fallback_.pipe) return false;
  epoll_ctl(fd(), EPOLL_CTL_DEL, pipe, nullptr);
  current_ = &fallback_;
  return true;
}

void EventSource::raise(Bytes event) const {
  const NoCancellation uninterrupted;
  [[maybe_unused]] const ssize_t size = write(fallback_writer_.get(), event.data(), event.size());
}

}  // namespace braid::shim
