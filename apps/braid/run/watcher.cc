#include "apps/braid/run/watcher.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "drivers/channel/socket.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

// Closes every inherited descriptor but standard error, so that no reader of a pipe waits for it.
[[noreturn]] void watch(const Fd& dismissal, const Fd& process, const std::string& warning) {
  dup2(dismissal.get(), STDIN_FILENO);
  dup2(process.get(), STDOUT_FILENO);
  close_range(STDERR_FILENO + 1, ~0U, 0);
  name_this_thread("braid-watcher");
  ask_for_prompt_wakeups();  // To print before the shell's prompt does.

  std::array<pollfd, 2> events{{{STDIN_FILENO, POLLIN, 0}, {STDOUT_FILENO, POLLIN, 0}}};
  TEMP_FAILURE_RETRY(poll(events.data(), events.size(), -1));
  if (!await_readable(STDIN_FILENO, 0s)) fputs(warning.c_str(), stderr);
  _exit(0);
}

}  // namespace

std::string start_watcher(const std::string& warning) {
  // A container's first process would adopt the watcher, and take it along when it ends.
  if (getpid() == 1) return "";
  std::string name = format("braid-watcher-{:08x}{:08x}", secure_random(), secure_random());
  const Fd dismissal(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const Fd process = open_process(getpid());
  const sockaddr_un address = channel::watcher_address(name.c_str());
  if (dismissal.get() <= STDERR_FILENO || !process ||
      bind(dismissal.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return "";
  }
  const pid_t intermediate = checked(fork(), "fork");
  if (intermediate == 0) {
    if (fork() == 0) watch(dismissal, process, warning);
    _exit(0);
  }
  TEMP_FAILURE_RETRY(waitpid(intermediate, nullptr, 0));
  return name;
}

}  // namespace braid::cli
