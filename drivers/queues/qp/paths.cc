#include "drivers/queues/qp/paths.h"

#include <algorithm>

#include "drivers/common/refusal.h"
#include "drivers/os/format.h"

namespace braid::device {
namespace {

constexpr const char* kNeedsGid =
    "on Ethernet the peer is named by its GID: set is_global (-g 0 in the example programs)";

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) != list.end()) return;
  require(list.size() < wire::kMaxPlanes, "a QP has at most 16 paths; add fewer", ENOSPC);
  list.push_back(item);
}

void require_reachable(const Path& path, const DeviceSettings& device) {
  const PortSettings& port = device.planes[path.plane].port;
  if (!port.reaches(path.peer)) {
    throw Refusal(ENETUNREACH,
                  format("{} has no route from {} to {}; check the peer's GID, and the port's "
                         "address and gateway in braidd.yaml(5)",
                         device.name, port.address.to_string(), path.peer.to_string()));
  }
}

}  // namespace

IpAddress peer_of(const ibv_ah_attr& vector, const DeviceSettings& device) {
  require(vector.is_global != 0, kNeedsGid);
  require(vector.port_num <= 1, "the device has only one port; set port_num to 1");
  const IpAddress peer = address_of(vector.grh.dgid);
  require_reachable({0, peer}, device);
  return peer;
}

std::vector<Path> paths_to(const IpAddress& peer, const DeviceSettings& device) {
  const bool is_self = peer == device.planes.front().port.address.address;
  std::vector<Path> paths;
  for (const PlaneSettings& plane : device.planes) {
    Path path{static_cast<uint8_t>(paths.size()), peer};
    if (plane.plane_prefix && path.plane > 0) path.peer = plane.plane_prefix->rebase(peer);
    if (is_self) path.peer = plane.port.address.address;
    require_reachable(path, device);
    paths.push_back(path);
  }
  return paths;
}

const Profile& profile_for(const IpAddress& peer, const DeviceSettings& device) {
  const Profile* best = &device.profiles.front().profile;
  int longest = -1;
  for (const ProfileRule& rule : device.profiles) {
    for (const IpPrefix& prefix : rule.destinations) {
      if (prefix.bits <= longest || !prefix.contains(peer)) continue;
      best = &rule.profile;
      longest = prefix.bits;
    }
  }
  return *best;
}

void PathList::add(const ibv_ah_attr& vector, const DeviceSettings& device) {
  require(vector.is_global != 0, kNeedsGid);
  const Path path{vector.grh.sgid_index, address_of(vector.grh.dgid)};
  if (vector.port_num == UINT8_MAX && path.plane == UINT8_MAX) {
    add_once(peers_, path.peer);
    return;
  }
  require(vector.port_num <= 1 && path.plane < device.planes.size(),
          "sgid_index names no plane of the device; count them with braid_query_plane");
  if (std::ranges::all_of(path.peer.bytes, [](uint8_t byte) { return byte == UINT8_MAX; })) {
    add_once(planes_, path.plane);
  } else {
    require_reachable(path, device);
    add_once(pairs_, path);
  }
}

std::vector<Path> PathList::paths(const DeviceSettings& device) const {
  if (planes_.empty() && peers_.empty()) return pairs_;
  std::vector<Path> product;
  for (const uint8_t plane : planes_) {
    for (const IpAddress& peer : peers_) {
      require_reachable({plane, peer}, device);
      add_once(product, {plane, peer});
    }
  }
  require(!product.empty(),
          "one of the two GID pools is empty; add at least one plane and one peer");
  return product;
}

}  // namespace braid::device
