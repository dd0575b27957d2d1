#include "apps/braidd/server/listener.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstring>

#include "drivers/channel/socket.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::daemon {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_listen(const fs::path& path, int error) {
  throw std::runtime_error(format(
      "cannot listen at {}: {}; set socket to a path in a directory that this user may write",
      path.string(), std::strerror(error)));
}

void remove_if_stale(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (!fs::exists(status)) return;
  if (!fs::is_socket(status)) {
    throw std::runtime_error(
        format("cannot listen at {}: it is not a socket; remove it, or set socket to another path",
               path.string()));
  }
  Fd probe;
  const int error = channel::connect_to(path.c_str(), probe);
  if (error == EACCES) cannot_listen(path, error);
  if (error != ECONNREFUSED) {
    throw std::runtime_error(format(
        "the socket {} is in use; stop the braidd that has it, or set socket to another path",
        path.string()));
  }
  unlink(path.c_str());
}

Fd open_spare() { return Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)); }

}  // namespace

Listener::Listener(const fs::path& path, std::optional<DeviceSet> offered)
    : for_jobs(offered),
      path_(fs::absolute(path)),
      socket_(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")),
      spare_(open_spare()) {
  fs::path above;
  for (const fs::path& part : path_.parent_path()) {
    above /= part;
    if (mkdir(above.c_str(), 0755) != 0 && errno != EEXIST) cannot_listen(path, errno);
  }

  // Two daemons that start together must not both find the socket stale. The lock is not waited
  // for without limit, since anyone who can read the directory can hold it.
  const Fd directory(open(path_.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  for (int tries = 100; tries > 0 && flock(directory.get(), LOCK_EX | LOCK_NB) != 0; --tries) {
    usleep(10'000);
  }
  remove_if_stale(path);
  const sockaddr_un address = channel::address_of(path.c_str());
  if (bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      chmod(path.c_str(), 0666) != 0 || listen(fd(), SOMAXCONN) != 0) {
    cannot_listen(path, errno);
  }
}

Listener::~Listener() { unlink(path_.c_str()); }

Fd Listener::accept() {
  Fd connection(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection && errno == EMFILE) {
    spare_ = Fd();
    close(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
    spare_ = open_spare();
  }
  return connection;
}

}  // namespace braid::daemon
