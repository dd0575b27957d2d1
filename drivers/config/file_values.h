// The values in the daemon's file, kept so that a later reading can be compared with them.
#pragma once

#include <map>
#include <string>

#include "drivers/config/yaml.h"

namespace braid::daemon {

/// By each key's path. The spellings of one word, quantity or address all give the same text.
std::map<std::string, std::string> written_in(const yaml::Value& root);

/// Tells whether two files say the same, and not what they say.
std::string digest_of(const std::map<std::string, std::string>& written);

}  // namespace braid::daemon
