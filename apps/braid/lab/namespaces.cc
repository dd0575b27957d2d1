#include "apps/braid/lab/namespaces.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>

#include <csignal>
#include <sstream>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReady = "ready";

// The holder is found by its lock, which ends with it. A pid in a file could be reused.
struct flock whole_file() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

// Enters a user namespace unless this process is privileged. Outside one, the daemons reach their
// clients' memory by the faster route.
void gain_privileges() {
  if (unshare(CLONE_NEWNET) == 0) return;
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER) != 0) {
    throw_errno("the routed wire needs root or a user namespace, which this kernel refuses");
  }
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/uid_map", format("0 {} 1", user));
  write_file("/proc/self/gid_map", format("0 {} 1", group));
}

// Each descriptor is left open on purpose: it keeps its namespace alive.
void make_namespaces(const fs::path& list, const std::vector<std::string>& names) {
  const int file = checked(open(list.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644), list.c_str());
  struct flock lock = whole_file();
  checked(fcntl(file, F_SETLK, &lock), "fcntl");
  gain_privileges();
  for (const std::string& name : names) {
    checked(unshare(CLONE_NEWNET), "cannot make a network namespace");
    write_all(file, format("{} {}\n", name, checked(open("/proc/self/ns/net", O_RDONLY), "open")));
  }
}

// Runs the holder. It closes all inherited descriptors, so that no reader of a pipe waits for it.
[[noreturn]] void hold(const fs::path& list, const std::vector<std::string>& names,
                       std::optional<pid_t> owner, int report) {
  setsid();
  name_this_thread("braid-lab");
  dup2(report, STDOUT_FILENO);
  close_range(STDERR_FILENO + 1, ~0U, 0);
  const int nothing = open("/dev/null", O_RDWR);
  dup2(nothing, STDIN_FILENO);
  dup2(nothing, STDERR_FILENO);
  try {
    const Fd owner_handle = owner ? open_process(*owner) : Fd();
    if (owner && !owner_handle) throw std::runtime_error(format("there is no process {}", *owner));
    make_namespaces(list, names);
    fs::current_path("/");
    write_all(STDOUT_FILENO, kReady);
    dup2(nothing, STDOUT_FILENO);
    pollfd ended{owner_handle.get(), POLLIN, 0};
    TEMP_FAILURE_RETRY(poll(&ended, 1, -1));
  } catch (const std::exception& error) {
    dprintf(STDOUT_FILENO, "%s", error.what());
  }
  _exit(0);
}

}  // namespace

void LabNamespaces::create(const std::vector<std::string>& names,
                           std::optional<pid_t> owner) const {
  EventPipe pipe;
  if (checked(fork(), "fork") == 0) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    hold(list_, names, owner, pipe.writer.get());
  }
  pipe.writer = Fd();
  if (const std::string report = read_all(pipe.reader.get()); report != kReady) {
    throw std::runtime_error(report.empty() ? "the lab's namespaces could not be made" : report);
  }
}

pid_t LabNamespaces::holder() const {
  const Fd file(open(list_.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock = whole_file();
  return fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

std::map<std::string, int> LabNamespaces::descriptors() const {
  std::map<std::string, int> all;
  std::istringstream lines(exist() ? read_file(list_) : "");
  for (std::pair<std::string, int> entry; lines >> entry.first >> entry.second;) all.insert(entry);
  return all;
}

std::string LabNamespaces::path(const std::string& name) const {
  const pid_t pid = holder();
  if (pid == 0) throw std::runtime_error("no routed lab is up; run `braid lab up --wire routed`");
  const std::map<std::string, int> all = descriptors();
  if (all.contains(name)) return format("/proc/{}/fd/{}", pid, all.at(name));
  throw UsageError(format("the lab has no {}; `braid lab routers` lists its routers", name));
}

Command LabNamespaces::inside(const std::string& name, const Command& command) const {
  Command entered{"nsenter", "--net=" + path(name)};
  const std::string user = format("/proc/{}/ns/user", holder());
  if (fs::read_symlink(user) != fs::read_symlink("/proc/self/ns/user")) {
    entered.insert(entered.end(), {"--user=" + user, "--preserve-credentials"});
  }
  entered.emplace_back("--");
  entered.insert(entered.end(), command.begin(), command.end());
  return entered;
}

}  // namespace braid::cli
