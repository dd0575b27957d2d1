#include "drivers/os/layout.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// In the bundle it is that of the dynamic loader, which is beside bin.
fs::path own_directory() { return fs::read_symlink("/proc/self/exe").parent_path(); }

// Empty for an installed program. A prefix may itself be inside a build tree.
fs::path build_tree() {
  fs::path directory = own_directory();
  if (fs::exists(directory / BRAID_BIN_TO_LIBRARIES / "libibverbs.so.1")) return {};
  for (; directory.has_relative_path(); directory = directory.parent_path()) {
    if (fs::exists(directory / "meson-info")) return directory;
  }
  return {};
}

fs::path locate(const fs::path& in_build_tree, const fs::path& from_bin) {
  const fs::path build = build_tree();
  return fs::weakly_canonical(build.empty() ? own_directory() / from_bin : build / in_build_tree);
}

}  // namespace

fs::path program_directory() { return locate("apps", BRAID_BIN_TO_PROGRAMS); }

fs::path library_directory() { return locate("drivers/shim", BRAID_BIN_TO_LIBRARIES); }

fs::path sweep_directory() { return locate("perf/sweep", BRAID_BIN_TO_LIBRARIES); }

fs::path data_directory() { return locate(BRAID_SOURCE "/perf", BRAID_BIN_TO_DATA); }

}  // namespace braid
