#include <absl/strings/str_join.h>

#include "apps/braid/admin/commands.h"
#include "apps/braid/admin/control.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

// Waits for the daemon's process to end, since the daemon closes its connections before it frees
// its ports for a successor. `process` is empty if the daemon is outside our PID namespace.
void await_end(Control& daemon, const Fd& process) {
  while (!await_readable(daemon.fd(), 1s)) {
    bool retiring = true;
    try {
      retiring = daemon.status().at("retiring");
    } catch (const std::system_error&) {
      if (!await_readable(daemon.fd(), 0s)) throw;
    }
    if (!retiring) throw std::runtime_error("the retirement was cancelled");
  }
  while (process && !await_readable(process.get(), 1s)) {
  }
}

}  // namespace

void reload() {
  const Json outcome = Control().call({{"command", "reload"}});
  const std::vector<std::string> applied = outcome.at("applied");
  const std::vector<std::string> left = outcome.at("need_restart");
  fmt::print("changed: {}\n", applied.empty() ? "nothing" : absl::StrJoin(applied, ", "));
  std::fflush(stdout);
  if (!left.empty())
    throw std::runtime_error("only a restart can change " + absl::StrJoin(left, ", "));
}

void retire(const RetireOptions& options) {
  Control daemon;
  const Fd process = open_process(daemon_at(channel::socket_path()));
  const size_t clients =
      daemon.call({{"command", "retire"}, {"retiring", !options.cancel}}).at("clients");
  if (options.cancel) {
    fmt::print("braidd takes new programs\n");
    return;
  }
  fmt::print("braidd refuses new programs, and ends when idle; clients now: {}\n", clients);
  std::fflush(stdout);
  if (options.wait) await_end(daemon, process);
}

}  // namespace braid::cli
