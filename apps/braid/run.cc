#include "apps/braid/run.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <filesystem>

#include "drivers/channel/socket.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"

namespace braid::cli {

std::string with_first(const char* variable, const std::string& directory) {
  std::string path = directory;
  const char* current = std::getenv(variable);
  if (current == nullptr || *current == '\0') return path;
  for (const absl::string_view entry : absl::StrSplit(current, ':')) {
    if (entry != directory) path += ':' + std::string(entry);
  }
  return path;
}

Environment shim_environment(const std::string& socket) {
  const std::filesystem::path shim = library_directory() / "libibverbs.so.1";
  if (!exists(shim)) throw std::runtime_error(format("the shim {} is missing", shim.string()));
  // The program may change its directory. A path that is too long works only as it was given.
  const std::string whole = std::filesystem::absolute(socket).lexically_normal();
  return {{"LD_LIBRARY_PATH", with_first("LD_LIBRARY_PATH", library_directory())},
          {channel::kSocketVariable, whole.size() <= channel::kMaxSocketPath ? whole : socket}};
}

void print_environment() {
  for (const auto& [name, value] : shim_environment(channel::socket_path())) {
    fmt::print("export {}='{}'\n", name, absl::StrReplaceAll(*value, {{"'", R"('\'')"}}));
  }
}

void run(const Command& command, const Environment& environment) { execute(command, environment); }

}  // namespace braid::cli
