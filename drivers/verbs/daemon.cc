#include "drivers/verbs/daemon.h"

#include <poll.h>
#include <sys/socket.h>

#include <cstdarg>
#include <cstdio>

#include "drivers/verbs/support.h"

namespace braid::shim {
namespace {

using channel::Type;

// Programs probe the other calls and expect refusals. These end a job, and EINVAL alone says
// little.
bool deserves_explaining(Type type) {
  return type == Type::kHello || type == Type::kOpenDevice || type == Type::kModifyQp ||
         type == Type::kCreateAddress || type == Type::kConnectionManager;
}

}  // namespace

void complain(const char* format, ...) {
  std::array<char, 512> line;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  fprintf(stderr, "braid: %s\n", line.data());
}

int Daemon::connect(const char* path) {
  own_pid_ = getpid();
  if (const int error = channel::connect_to(path, socket_)) {
    complain("no RDMA device: cannot reach braidd at %s: %s (start it, or set %s)", path,
             strerror(error), channel::kSocketVariable);
    channel::dismiss_watcher(secure_getenv(channel::kWatcherVariable));  // That says it all.
    return error;
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) pid_ = peer.pid;

  channel::Hello greeting{channel::kOldestVersion, channel::kNewestVersion};
  if (const char* names = secure_getenv(channel::kDevicesVariable)) {
    if (strlen(names) >= greeting.devices.size()) {
      complain("no RDMA device: %s is over %zu characters", channel::kDevicesVariable,
               greeting.devices.size() - 1);
      return EINVAL;
    }
    std::memcpy(greeting.devices.data(), names, strlen(names));
  }
  const auto hello = call(greeting);
  if (hello.error == EIO) complain("no RDMA device: braidd at %s closed the connection", path);
  device_count_ = hello.reply.device_count;
  anchor_ = hello.reply.anchor;
  return hello.error;
}

bool Daemon::has_hung_up() const {
  const NoCancellation uninterrupted;
  pollfd socket{fd(), 0, 0};
  return TEMP_FAILURE_RETRY(poll(&socket, 1, 0)) > 0;
}

int Daemon::exchange(Type type, Bytes request, int fd, bool explains, channel::Message& answer) {
  if (is_inherited()) return EIO;
  // A thread cancelled between the two halves would leave its answer for the next caller.
  const NoCancellation uninterrupted;
  int error = 0;
  {
    const Lock lock(mutex_);
    error = channel::send_message(socket_.get(), static_cast<uint32_t>(type), request, {fd});
    // A daemon that has turned us away has said why.
    if (error == 0 || error == EPIPE) error = channel::receive_message(socket_.get(), answer);
  }
  if (explains && error == 0 && answer.code != 0 &&
      (answer.code == ENOMEM || deserves_explaining(type))) {
    complain("%.*s", static_cast<int>(answer.size), reinterpret_cast<char*>(answer.body.data()));
  }
  if (error != 0) return error == EMFILE ? EMFILE : EIO;
  return static_cast<int>(answer.code);
}

}  // namespace braid::shim
