// And the programs.

#include <absl/strings/str_split.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "config/precompiled/drivers.h"
