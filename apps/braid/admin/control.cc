#include "apps/braid/admin/control.h"

#include <sys/socket.h>

#include "apps/common/config/daemon_config.h"

namespace braid::cli {

bool all_links_up(const Json& status) {
  const auto is_up = [](const Json& port) { return port.at("link_up") == true; };
  return std::ranges::all_of(status.at("devices"), [&](const Json& device) {
    return std::ranges::all_of(device.at("ports"), is_up);
  });
}

pid_t daemon_at(const std::string& socket) {
  Fd connection;
  ucred peer{};
  socklen_t size = sizeof peer;
  if (channel::connect_to(socket.c_str(), connection) != 0) return 0;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

std::string configuration_in_use() {
  try {
    return Control().status().value("config", daemon::kDefaultConfig);
  } catch (const std::runtime_error&) {
    return daemon::kDefaultConfig;
  }
}

}  // namespace braid::cli
