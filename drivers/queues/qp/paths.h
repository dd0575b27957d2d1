#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <vector>

#include "drivers/common/settings.h"
#include "transport/multipath/lane.h"

namespace braid::device {

inline IpAddress address_of(const ibv_gid& gid) { return std::bit_cast<IpAddress>(gid.raw); }
inline ibv_gid gid_of(const IpAddress& address) { return std::bit_cast<ibv_gid>(address); }

/// A path on every plane to the peer whose GID is `peer`, as the configuration says.
std::vector<Path> paths_to(const IpAddress& peer, const DeviceSettings& device);

/// The profile with the longest prefix that holds `peer`.
const Profile& profile_for(const IpAddress& peer, const DeviceSettings& device);

/// The address vectors that a QP has been given (10.8), in which `sgid_index` names a plane. A
/// vector that cannot be used throws a Refusal.
class PathList {
 public:
  bool empty() const { return pairs_.empty() && planes_.empty() && peers_.empty(); }

  void add(const ibv_ah_attr& vector, const DeviceSettings& device);

  /// The paths that were added one by one or, if pools were given, every plane of the one pool with
  /// every peer of the other.
  std::vector<Path> paths(const DeviceSettings& device) const;

 private:
  std::vector<Path> pairs_;
  std::vector<uint8_t> planes_;
  std::vector<IpAddress> peers_;
};

/// The peer that an ordinary address vector names.
IpAddress peer_of(const ibv_ah_attr& vector, const DeviceSettings& device);

}  // namespace braid::device
