#include "apps/braid/run/run.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <dlfcn.h>

#include <filesystem>

#include "apps/braid/run/job_settings.h"
#include "apps/braid/run/watcher.h"
#include "drivers/channel/socket.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"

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

void print_environment(const std::string& devices) {
  Environment environment =
      shim_environment(channel::socket_path(), job_settings(channel::socket_path()));
  if (!devices.empty()) environment[channel::kDevicesVariable] = devices;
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
