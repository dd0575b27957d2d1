#include "drivers/channel/socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace braid::channel {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<uint8_t, CMSG_SPACE(Message::kMaxFds * sizeof(int))> bytes{};
};

}  // namespace

const char* socket_path() {
  const char* path = secure_getenv(kSocketVariable);
  return path != nullptr && *path != '\0' ? path : kDefaultSocket;
}

sockaddr_un address_of(const char* path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::memcpy(address.sun_path, path, strnlen(path, kMaxSocketPath));
  return address;
}

sockaddr_un watcher_address(const char* name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::memcpy(address.sun_path + 1, name, strnlen(name, kMaxSocketPath));
  return address;
}

void dismiss_watcher(const char* name) {
  if (name == nullptr || *name == '\0') return;
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_un address = watcher_address(name);
  sendto(sender.get(), "", 1, 0, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

int connect_to(const char* path, Fd& connection) {
  if (std::strlen(path) > kMaxSocketPath) return ENAMETOOLONG;
  connection = Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!connection) return errno;
  const sockaddr_un address = address_of(path);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  return TEMP_FAILURE_RETRY(connect(connection.get(), generic, sizeof address)) == 0 ? 0 : errno;
}

int send_message(int socket, uint32_t code, Bytes body, std::initializer_list<int> fds) {
  std::array<iovec, 2> parts{
      {{&code, sizeof code}, {const_cast<uint8_t*>(body.data()), body.size()}}};
  ControlBuffer control;
  msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};

  auto* rights = reinterpret_cast<cmsghdr*>(control.bytes.data());
  uint8_t* end = CMSG_DATA(rights);
  for (const int fd : fds) {
    if (fd >= 0) end = store(end, fd);
  }
  if (const size_t bytes = end - CMSG_DATA(rights); bytes > 0) {
    rights->cmsg_len = CMSG_LEN(bytes);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    header.msg_control = rights;
    header.msg_controllen = CMSG_SPACE(bytes);
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT)) >= 0 ? 0 : errno;
}

int receive_message(int socket, Message& message) {
  std::array<iovec, 2> parts{
      {{&message.code, sizeof message.code}, {message.body.data(), message.body.size()}}};
  ControlBuffer control;
  msghdr header{.msg_iov = parts.data(),
                .msg_iovlen = parts.size(),
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  if (size < 0) return errno;

  message.fds = {};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= rights->cmsg_len; ++i) {
      Fd fd(load<int>(CMSG_DATA(rights) + i * sizeof(int)));
      if (i < message.fds.size()) message.fds[i] = std::move(fd);
    }
  }
  if (size < static_cast<ssize_t>(sizeof message.code)) return ECONNRESET;
  message.size = size - sizeof message.code;
  if ((header.msg_flags & MSG_TRUNC) != 0) return EMSGSIZE;
  return (header.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : 0;
}

}  // namespace braid::channel
