#pragma once

#include <string>

#include "apps/braid/admin/control.h"

namespace braid::cli {

struct ViewOptions {
  bool flows = false;
  bool counters = false;  // The totals that are not zero.
};

/// The status `now` for people, with rates since `before`. The busiest clients and QPs come first.
std::string view_of(const Json& now, const Json& before, const ViewOptions& options);

}  // namespace braid::cli
