// Messages and descriptors over the daemon's Unix socket. Failures are reported as an errno.
#pragma once

#include <sys/un.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "drivers/os/bare/fd.h"
#include "transport/base/bytes.h"

namespace braid::channel {

inline constexpr const char* kSocketVariable = "BRAID_SOCKET";
inline constexpr const char* kDevicesVariable = "BRAID_DEVICES";
inline constexpr const char* kWatcherVariable = "BRAID_WATCHER";
inline constexpr const char* kNcclLlVariable = "BRAID_NCCL_LL";
inline constexpr const char* kGpuMemoryVariable = "BRAID_GPU_MEMORY";
inline constexpr const char* kDefaultSocket = "/run/braid/braidd.sock";
inline constexpr size_t kMaxSocketPath = sizeof(sockaddr_un::sun_path) - 1;

/// Whether this process was started under `braid run --gpu-memory`.
inline bool allows_gpu_memory() {
  const char* value = secure_getenv(kGpuMemoryVariable);
  return value != nullptr && std::strcmp(value, "1") == 0;
}

/// $BRAID_SOCKET, or the default.
const char* socket_path();

/// The path is no longer than kMaxSocketPath.
sockaddr_un address_of(const char* path);

int connect_to(const char* path, Fd& connection);

/// `braid run` leaves a watcher that warns if its program opens no device. It listens on an
/// abstract datagram socket, whose name is in $BRAID_WATCHER.
sockaddr_un watcher_address(const char* name);

/// Does nothing if the name is null, or if that watcher has gone.
void dismiss_watcher(const char* name);

/// One message: a request's type or a reply's errno, a body, and some descriptors.
struct Message {
  static constexpr size_t kMaxBodyBytes = 2048;
  static constexpr size_t kMaxFds = 3;

  /// The daemon has checked `size` first; see request_bytes.h.
  template <class T>
  T body_as() const {
    static_assert(sizeof(T) <= kMaxBodyBytes);
    return load<T>(body.data());
  }

  uint32_t code = 0;
  size_t size = 0;
  std::array<uint8_t, kMaxBodyBytes> body;
  std::array<Fd, kMaxFds> fds;
};

/// Never waits: a peer that leaves its messages unread gets EAGAIN. Negative descriptors are left
/// out.
int send_message(int socket, uint32_t code, Bytes body, std::initializer_list<int> fds = {});

/// ECONNRESET when the peer has gone.
int receive_message(int socket, Message& message);

}  // namespace braid::channel
