#include "apps/braid/run/run.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <filesystem>

#include "drivers/channel/socket.h"
#include "drivers/os/bare/prompt_wakeups.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/scheduling.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

// Appends `library` to LD_PRELOAD, behind the user's own. LD_PRELOAD cannot hold a space, so a path
// with one is replaced by the bare name, which LD_LIBRARY_PATH finds.
void preload(const std::string& library, Environment& environment) {
  const char* inherited = std::getenv("LD_PRELOAD");
  std::string& list =
      *environment.try_emplace("LD_PRELOAD", inherited != nullptr ? inherited : "").first->second;
  const std::string path = library_directory() / library;
  if (!absl::StrContains(list, library)) {
    list += (list.empty() ? "" : ":") + (path.find(' ') == std::string::npos ? path : library);
  }
  // AddressSanitizer would refuse to start when another library is loaded before its runtime.
  environment["ASAN_OPTIONS"] = with_first("ASAN_OPTIONS", "verify_asan_link_order=0");
}

// A shim that was built with a sanitizer works only in a process that starts with its runtime.
// This program is built as the shim is, so it has the same one, or none.
void preload_sanitizer(Environment& environment) {
  Dl_info runtime{};
  if (dladdr(dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path"), &runtime) == 0) return;
  preload(runtime.dli_fname, environment);
  // Leak reports would be about the user's program, and not the shim.
  environment["LSAN_OPTIONS"] = with_first("LSAN_OPTIONS", "detect_leaks=0");
}

bool needs_no_device(const std::string& program) {
  const fs::path name = fs::path(program).filename();
  return name == "braid" || name == "ibv_devices";
}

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

/// Notices a job that has fallen back to something other than Braid.
///
/// Starts a process that prints `warning` when this one ends, unless it has been dismissed by then,
/// as it is by any descendant that opens a device. It is nobody's parent or child, so this process
/// can become the user's program with its pid, signals and exit status untouched.
///
/// Returns the value for channel::kWatcherVariable; empty if no watcher can be started.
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

}  // namespace

std::string with_first(const char* variable, const std::string& directory) {
  std::string path = directory;
  const char* current = std::getenv(variable);
  if (current == nullptr || *current == '\0') return path;
  for (const absl::string_view entry : absl::StrSplit(current, ':')) {
    if (entry != directory) path += ':' + std::string(entry);
  }
  return path;
}

Environment shim_environment(const std::string& socket, Environment settings) {
  const fs::path shim = library_directory() / "libibverbs.so.1";
  if (!exists(shim)) throw std::runtime_error(format("the shim {} is missing", shim.string()));
  if (shim.string().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(
        format("the dynamic loader cannot search {}, since it has ':' or ';'; move Braid",
               library_directory().string()));
  }
  // The program may change its directory. A path that is too long works only as it was given.
  const std::string whole = fs::absolute(socket).lexically_normal();
  settings[channel::kSocketVariable] = whole.size() <= channel::kMaxSocketPath ? whole : socket;
  settings["LD_LIBRARY_PATH"] = with_first("LD_LIBRARY_PATH", library_directory());
  preload("libbraid-preload.so", settings);
  preload_sanitizer(settings);
  // A DT_RPATH comes before LD_LIBRARY_PATH, and conda's leads to a libibverbs of its own. But the
  // loader does not search for a library that it has already loaded.
  preload("libibverbs.so.1", settings);
  preload("librdmacm.so.1", settings);
  return settings;
}

void print_environment(const RunOptions& options) {
  const std::string socket = channel::socket_path();
  Environment environment = shim_environment(socket, job_settings(socket, options.gpu_memory));
  if (!options.devices.empty()) environment[channel::kDevicesVariable] = options.devices;
  for (const auto& [name, value] : environment) {
    if (value) {
      fmt::print("export {}='{}'\n", name, absl::StrReplaceAll(*value, {{"'", R"('\'')"}}));
    } else {
      fmt::print("unset {}\n", name);
    }
  }
}

void run(const RunOptions& options, Environment environment) {
  if (!options.devices.empty()) environment[channel::kDevicesVariable] = options.devices;
  // Each rank gets a watcher of its own, so the watcher of a launcher under `braid run` can go.
  channel::dismiss_watcher(std::getenv(channel::kWatcherVariable));
  const std::string& program = options.command.front();
  std::string watcher;
  if (!options.quiet && !needs_no_device(program)) {
    watcher = start_watcher(
        format("braid: warning: {} ended without opening a Braid device on this host\n", program));
  }
  environment[channel::kWatcherVariable] = watcher.empty() ? std::nullopt : std::optional(watcher);
  try {
    execute(options.command, environment);
  } catch (...) {
    channel::dismiss_watcher(watcher.c_str());
    throw;
  }
}

}  // namespace braid::cli
