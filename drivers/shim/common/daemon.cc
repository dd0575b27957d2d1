#include "drivers/shim/common/daemon.h"

#include <poll.h>

namespace braid::shim {
namespace {

using channel::Type;

// Between the repeats of a request that waits for the copier.
constexpr Nanos kFirstPause = 20us;
constexpr Nanos kLongestPause = 10ms;

// ENOENT from a query of planes or flows only means that the list has ended.
bool deserves_explaining(Type type, int error) {
  return error != ENOENT || (type != Type::kQueryPlane && type != Type::kQueryFlow);
}

// Only these explain a lost daemon. The others may be part of cleaning up, which needs no daemon.
bool creates_something(Type type) {
  return type == Type::kCreatePd || type == Type::kRegister || type == Type::kCreateChannel ||
         type == Type::kCreateCq || type == Type::kCreateQp || type == Type::kCreateSrq ||
         type == Type::kCreateAddress;
}

int refuse_connection(int error, const char* path) {
  if (error == EMFILE) return refuse_for_descriptors(error);
  const char* remedy =
      error == EACCES ? "let this user through the directories above it" : "start it";
  return refuse(error, "no RDMA device: cannot reach braidd at %s: %s (%s, or set %s)", path,
                strerror(error), remedy, channel::kSocketVariable);
}

}  // namespace

int Daemon::connect(const char* path) {
  own_pid_ = getpid();
  if (const int error = channel::connect_to(path, socket_)) {
    channel::dismiss_watcher(secure_getenv(channel::kWatcherVariable));  // One line is enough.
    return refuse_connection(error, path);
  }
  channel::Hello greeting{};
  if (const char* names = secure_getenv(channel::kDevicesVariable)) {
    if (strlen(names) >= greeting.devices.size()) {
      return refuse(EINVAL, "no RDMA device: %s is over %zu characters; name fewer devices",
                    channel::kDevicesVariable, greeting.devices.size() - 1);
    }
    std::memcpy(greeting.devices.data(), names, strlen(names));
  }
  const auto hello = call(greeting);
  if (hello.error == EIO) {
    refuse(EIO, "no RDMA device: braidd at %s closed the connection; its log says why", path);
  }
  hello_ = hello.reply;
  return hello.error;
}

bool Daemon::has_hung_up() const {
  const NoCancellation uninterrupted;
  pollfd socket{fd(), 0, 0};
  return TEMP_FAILURE_RETRY(poll(&socket, 1, 0)) > 0;
}

// Waits if the socket is full, which only requests that have no reply can cause.
int Daemon::send(Type type, Bytes request, int fd) const {
  for (;;) {
    const int error =
        channel::send_message(socket_.get(), static_cast<uint32_t>(type), request, {fd});
    if (error != EAGAIN) return error;
    pollfd room{socket_.get(), POLLOUT, 0};
    poll(&room, 1, -1);
  }
}

void Daemon::raise_cq_event(uint32_t handle) const {
  const NoCancellation uninterrupted;
  channel::RaiseCqEvent request{handle};
  if (!is_inherited()) send(channel::RaiseCqEvent::kType, bytes_of(request));
}

// Holds the mutex throughout, because no other request may come between two repeats.
int Daemon::ask_until_answered(Type type, Bytes request, int fd, channel::Message& answer) {
  const Lock lock(mutex_);
  for (Nanos pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    int error = send(type, request, fd);
    // A daemon that has refused the connection has still sent its reason.
    if (error == 0 || error == EPIPE) error = channel::receive_message(socket_.get(), answer);
    if (error != 0 || answer.code != channel::kRepeatRequest) return error;
    const timespec time{0, pause.count()};
    nanosleep(&time, nullptr);
  }
}

int Daemon::exchange(Type type, Bytes request, int fd, bool explains, channel::Message& answer) {
  if (is_inherited()) {
    if (!creates_something(type)) return EIO;
    return refuse(EIO, "the child of a fork cannot use its parent's open device; open it again");
  }
  // A thread that was cancelled after sending would leave its reply for the next caller.
  const NoCancellation uninterrupted;
  const int error = ask_until_answered(type, request, fd, answer);
  if (error == EMFILE) return refuse_for_descriptors(error);
  if (error != 0) {
    if (!creates_something(type)) return EIO;
    return refuse(EIO, "this open device has lost braidd; start that, and open the device again");
  }
  const auto refusal = static_cast<int>(answer.code);
  if (refusal != 0 && explains && deserves_explaining(type, refusal)) {
    explain_once({reinterpret_cast<char*>(answer.body.data()), answer.size});
  }
  return refusal;
}

}  // namespace braid::shim
