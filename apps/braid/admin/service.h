// `braid reload` and `braid retire`.
#pragma once

namespace braid::cli {

struct RetireOptions {
  bool wait = false;
  bool cancel = false;
};

/// Fails when a changed setting needs a restart.
void reload();

void retire(const RetireOptions& options);

}  // namespace braid::cli
