#pragma once

namespace braid::cli {

struct StatusOptions {
  bool json = false;
  bool flows = false;
};

void print_status(const StatusOptions& options);

}  // namespace braid::cli
