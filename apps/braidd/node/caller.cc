#include <sys/socket.h>

#include <algorithm>

#include "apps/braidd/node/node.h"
#include "drivers/os/error.h"

namespace braid::daemon {
namespace {

std::vector<gid_t> supplementary_groups(int socket) {
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);  // Fails, and gives the size.
  std::vector<gid_t> groups(size / sizeof(gid_t));
  checked(getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size), "SO_PEERGROUPS");
  return groups;
}

}  // namespace

Caller::Caller(int socket, const Node& node, const std::optional<DeviceSet>& for_jobs) {
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "SO_PEERCRED");
  pid = peer.pid;
  uid = peer.uid;
  // A container's root is often the host's, so a job socket gives nobody more than a job needs.
  is_administrator = !for_jobs && (uid == 0 || uid == geteuid());

  const Config& config = node.config;
  std::vector<gid_t> groups{peer.gid};
  if (!config.groups.empty())
    std::ranges::copy(supplementary_groups(socket), back_inserter(groups));
  for (size_t index = 0; index < config.devices.size(); ++index) {
    const auto group = config.groups.find(config.devices[index].name);
    const bool admitted = is_administrator || group == config.groups.end() ||
                          std::ranges::count(groups, group->second) > 0;
    devices[index] = admitted && for_jobs.value_or(kAllDevices)[index];
  }
}

}  // namespace braid::daemon
