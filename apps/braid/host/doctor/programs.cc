// Checks that programs can reach the daemon, and that their memory is reached at full speed.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "apps/braid/host/doctor/checks.h"
#include "apps/braid/run/run.h"
#include "drivers/channel/socket.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVerbs = "libibverbs.so.1";
constexpr Nanos kLoaderLimit = 60s;

fs::path find_program(const std::string& name) {
  if (absl::StrContains(name, '/')) {
    return access(name.c_str(), X_OK) == 0 && !fs::is_directory(name) ? name : "";
  }
  const char* search = std::getenv("PATH");
  for (const absl::string_view directory : absl::StrSplit(search != nullptr ? search : "", ':')) {
    fs::path candidate = fs::path(std::string(directory)) / name;
    if (access(candidate.c_str(), X_OK) == 0 && !is_directory(candidate)) return candidate;
  }
  return {};
}

/// For a script, its interpreter.
fs::path executable_of(const fs::path& program) {
  std::array<char, 256> start{};
  std::ifstream(program).get(start.data(), start.size());
  if (!absl::StartsWith(start.data(), "#!")) return program;
  const std::vector<std::string> words =
      absl::StrSplit(start.data() + 2, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  for (const std::string& word : words) {
    if (!word.ends_with("/env") && !word.starts_with('-')) return find_program(word);
  }
  return program;
}

bool gains_privilege(const fs::path& program) {
  struct stat status{};
  checked(stat(program.c_str(), &status), "stat");
  return (status.st_mode & (S_ISUID | S_ISGID)) != 0 ||
         getxattr(program.c_str(), "security.capability", nullptr, 0) > 0;
}

std::vector<std::string> ask_loader(const fs::path& program, Environment environment) {
  environment["LC_ALL"] = "C";
  const Fd output(checked(memfd_create("ldd", MFD_CLOEXEC), "memfd_create"));
  Process({"ldd", fs::canonical(program)}, {environment, output.get(), output.get()})
      .wait(kLoaderLimit);
  lseek(output.get(), 0, SEEK_SET);
  return absl::StrSplit(read_all(output.get()), absl::ByAnyChar("\t\n"), absl::SkipEmpty());
}

// A line is "NAME => PATH (ADDRESS)", or "PATH (ADDRESS)" for a library that is preloaded by path.
fs::path library_in(const std::vector<std::string>& lines, const std::string& name) {
  for (const std::string& line : lines) {
    absl::string_view path = absl::string_view(line).substr(0, line.rfind(" (0x"));
    absl::ConsumePrefix(&path, name + " => ");
    if (absl::StartsWith(path, "/") && absl::EndsWith(path, '/' + name)) {
      return fs::weakly_canonical(std::string(path));
    }
  }
  return {};
}

void check_loading(const fs::path& program, Findings& findings) {
  const std::string name = program.string();
  const std::vector<std::string> lines =
      ask_loader(program, shim_environment(channel::socket_path(), {}));
  if (library_in(lines, kVerbs).empty()) {
    findings.fail("shim", format("{} is not linked dynamically, so it cannot load the shim", name),
                  "cc ... -libverbs   # link it again, without -static");
    return;
  }
  for (const char* library : {kVerbs, "librdmacm.so.1"}) {
    const fs::path loaded = library_in(lines, library);
    if (loaded.empty() || loaded.parent_path() == library_directory()) continue;
    findings.fail("shim", format("{} has a DT_RPATH, and would load {}", name, loaded.string()),
                  "meson configure build --prefix=/opt/braid   # LD_PRELOAD cannot hold a space");
    return;
  }
  for (const std::string& line : lines) {
    if (!absl::StrContains(line, "' not found") ||
        !absl::StrContains(line, library_directory().string()))
      continue;
    findings.fail(
        "shim", line,
        "meson configure build -Dimitate=ITS_OWN/libibverbs.so.1 && sudo meson install -C build");
    return;
  }
  findings.pass("shim", format("{} would load {}", name, library_in(lines, kVerbs).string()));
}

// In the system's library path, the shim would hide real NICs from every program and from mlx5.
void check_not_system_wide(Findings& findings) {
  // Preloading it by name searches as any program's loader would.
  const fs::path loaded = library_in(
      ask_loader("/bin/sh", {{"LD_LIBRARY_PATH", std::nullopt}, {"LD_PRELOAD", kVerbs}}), kVerbs);
  if (loaded.parent_path() != library_directory()) return;
  findings.fail(
      "shim", format("every program on this host loads {}", loaded.string()),
      format("sudo sed -i '\\|{}|d' /etc/ld.so.conf /etc/ld.so.conf.d/*.conf && sudo ldconfig",
             library_directory().string()));
}

/// The word that follows `key` in a file of /proc; empty when there is none.
std::string word_after(const std::string& key, const std::string& text) {
  std::string word;
  if (const size_t at = text.find(key); at != std::string::npos) {
    std::istringstream(text.substr(at + key.size())) >> word;
  }
  return word;
}

}  // namespace

void check_staging_pages(const Host& host, Findings& findings) {
  const auto warn = [&](std::string_view cause, std::string fix) {
    findings.warn("memory",
                  format("{}, so programs' staging rings have small pages; that is as safe, but "
                         "a 4 KiB packet of ordinary memory takes 3 to 4 times as long to copy",
                         cause),
                  std::move(fix));
  };
  const std::string setting = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";
  const std::string policy = host.read(setting);
  if (strverscmp(host.read("/proc/sys/kernel/osrelease").c_str(), "6.1") < 0) {
    warn("this kernel has no MADV_COLLAPSE", "uname -r   # boot Linux 6.1 or later");
  } else if (policy.empty()) {
    warn("this kernel has no transparent huge pages",
         "uname -r   # boot a kernel with CONFIG_TRANSPARENT_HUGEPAGE");
  } else if (absl::StrContains(policy, "[deny]")) {
    // With `never`, memory becomes a huge page only by MADV_COLLAPSE, so no other program changes.
    warn("shmem_enabled is deny", "echo never | sudo tee " + setting);
  } else if (word_after("THP_enabled:", host.read("/proc/self/status")) == "0") {
    warn("PR_SET_THP_DISABLE is set for this process and its children",
         "grep THP_enabled /proc/$PPID/status   # find the launcher that sets it, and unset it "
         "there");
  } else {
    findings.pass("memory", "programs' staging rings can be huge pages");
  }
}

void check_memory_locking(const Host& host, pid_t daemon, Findings& findings) {
  const bool has_swap = absl::StrContains(host.read("/proc/swaps"), "\n");  // After its heading.
  const std::string limit =
      word_after("Max locked memory", host.read(format("/proc/{}/limits", daemon)));
  const std::string capabilities =
      word_after("CapEff:", host.read(format("/proc/{}/status", daemon)));
  if (!has_swap || limit.empty() || limit == "unlimited" ||
      (std::strtoull(capabilities.c_str(), nullptr, 16) & CAP_TO_MASK(CAP_IPC_LOCK)) != 0) {
    return;
  }
  findings.warn("memory",
                format("this host has swap and braidd may lock only {} bytes, so one program's "
                       "swapped-out page can delay every program",
                       limit),
                "sudo systemctl edit braidd   # set LimitMEMLOCK=infinity, and restart it");
}

void check_socket_permissions(const fs::path& socket, Findings& findings) {
  const size_t before = findings.all.size();
  fs::path path;
  for (const fs::path& part : fs::absolute(socket).lexically_normal()) {
    path /= part;
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) return;  // The daemon's check has reported it.
    const bool directory = S_ISDIR(status.st_mode);
    if (directory && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
      findings.fail("socket", format("any user can put another socket in {}", path.string()),
                    format("sudo chmod o-w {}", path.string()));
    }
    if ((status.st_mode & (directory ? S_IXOTH : S_IWOTH)) != 0) continue;
    const std::string fix = format("sudo chmod a+{} {}", directory ? "x" : "rw", path.string());
    if (access(path.c_str(), directory ? X_OK : W_OK) != 0) {
      findings.fail("socket", format("{} is closed to you", path.string()), fix);
    } else {
      findings.warn("socket", format("{} is closed to other users", path.string()), fix);
    }
  }
  if (findings.all.size() == before)
    findings.pass("socket", "every user can reach it, and none can replace it");
}

void check_shim(const std::string& program, Findings& findings) {
  if (!exists(library_directory() / kVerbs)) {
    findings.fail("shim", format("{} has no {}", library_directory().string(), kVerbs),
                  "sudo apt-get install --reinstall braid");
    return;
  }
  check_not_system_wide(findings);
  const fs::path found = program.empty() ? "/bin/sh" : find_program(program);
  if (found.empty() && absl::StrContains(program, '/') && access(program.c_str(), F_OK) == 0) {
    throw UsageError(format("{} is not executable", program));
  }
  const fs::path executable = executable_of(found);
  if (executable.empty()) throw UsageError(format("cannot find {}, or its interpreter", program));
  if (gains_privilege(executable)) {
    const std::string name = executable.string();
    findings.fail("shim",
                  format("{} gains privileges, so the loader ignores LD_LIBRARY_PATH", name),
                  format("cp {} . && braid run -- ./{}", name, executable.filename().string()));
    return;
  }
  check_loading(executable, findings);
}

}  // namespace braid::cli
