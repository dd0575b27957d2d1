// A profile has the same keys in the daemon's configuration and in a scenario.
#pragma once

#include <vector>

#include "drivers/config/yaml.h"
#include "transport/congestion/profile.h"

namespace braid::yaml {

/// The keys that change `profile`, which must outlive them. The first, `base`, starts it again from
/// a built-in profile.
std::vector<Field> profile_fields(Profile& profile, const HostTiming& host);

/// Fails at `where` if the settings contradict each other.
void check_profile(const Profile& profile, const Value& where);

}  // namespace braid::yaml
