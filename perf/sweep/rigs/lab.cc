#include "perf/sweep/rigs/lab.h"

#include <sys/stat.h>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "perf/sweep/rigs/pair.h"
#include "transport/congestion/profile.h"

namespace braid::sweep {

std::string braid_program() { return program_directory() / "braid"; }

Lab::Directory::Directory() {
  if (mkdtemp(path.data()) == nullptr) throw_errno("cannot make a directory for the lab");
}

Lab::Directory::~Directory() {
  try {
    output_of({braid_program(), "lab", "down"}, environment());
    std::filesystem::remove_all(path);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "braid: cannot remove the lab in %s: %s\n", path.c_str(), error.what());
  }
}

Lab::Lab(const Options& options, const std::optional<User>& user) {
  if (options.lab) {
    if (user) require_access(*user);
    return;
  }
  own_.emplace();
  start(options);
  if (user) open_to(*user);
}

void Lab::start(const Options& options) const {
  Command command{braid_program(),
                  "lab",
                  "up",
                  format("--exit-with={}", getpid()),
                  format("--nodes={}", options.nodes),
                  format("--planes={}", options.planes)};
  if (!options.wire.empty()) command.push_back("--wire=" + options.wire);
  std::string settings = options.settings;
  if (settings.empty()) {
    settings = own_->path + "/profiles.yaml";
    write_file(settings,
               format("profiles: [{{name: {}}}]", fmt::join(kBuiltinProfiles, "}, {name: ")));
  }
  command.push_back("--settings=" + settings);
  output_of(command, environment());
}

// The user's group may read the lab's files, as `braid lab exec` must, and may change none.
void Lab::open_to(const User& user) const {
  namespace fs = std::filesystem;
  const auto share = [&](const fs::path& path, mode_t mode) {
    checked(chown(path.c_str(), geteuid(), user.gid), "chown");
    checked(chmod(path.c_str(), mode), "chmod");
  };
  for (const fs::directory_entry& entry : fs::directory_iterator(own_->path)) {
    if (entry.is_regular_file()) share(entry, 0640);
  }
  share(own_->path, 0750);
}

void Lab::require_access(const User& user) const {
  const std::string socket = sockets().front();
  try {
    output_of(user.running({"test", "-w", socket}), {});
  } catch (const std::runtime_error&) {
    throw UsageError(
        format("{} cannot reach {}; make the lab's directory before `braid lab up`, open to that "
               "user, or leave out --lab",
               user.name, socket));
  }
}

Command Lab::on_node(uint32_t node, Command command) {
  command.insert(command.begin(),
                 {braid_program(), "lab", "exec", "--quiet", std::to_string(node), "--"});
  return command;
}

std::vector<std::string> Lab::sockets() const {
  for (std::vector<std::string> found;;) {
    try {
      found.push_back(output_of({braid_program(), "lab", "socket", std::to_string(found.size())},
                                environment()));
    } catch (const UsageError&) {
      if (found.empty()) throw;
      return found;  // The lab has no such node.
    }
  }
}

}  // namespace braid::sweep
