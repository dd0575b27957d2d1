// The values in the daemon's file, kept so that a later reading can be compared with them.
#pragma once

#include <map>
#include <string>

#include "drivers/config/yaml.h"

namespace braid::daemon {

/// Returns the values by their keys' paths, normalised so that all spellings of a value are equal.
std::map<std::string, std::string> written_in(const yaml::Value& root);

/// A hash that shows whether two files have the same values, without revealing the values.
std::string digest_of(const std::map<std::string, std::string>& written);

}  // namespace braid::daemon
