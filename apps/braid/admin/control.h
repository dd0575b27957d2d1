#pragma once

#include <sys/types.h>

#include <string>

#include "drivers/admin/control.h"

namespace braid::cli {

bool all_links_up(const Json& status);

/// The process that listens at `socket`, even one that is stopped; zero when there is none.
pid_t daemon_at(const std::string& socket);

/// The running daemon's file, or else the default one.
std::string configuration_in_use();

struct ViewOptions {
  bool flows = false;
  bool counters = false;  // The totals that are not zero.
};

/// The status `now` for people, with rates since `before`. The busiest clients and QPs come first.
std::string view_of(const Json& now, const Json& before, const ViewOptions& options);

}  // namespace braid::cli
