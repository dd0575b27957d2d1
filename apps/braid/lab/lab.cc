#include "apps/braid/lab/lab.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "apps/braid/admin/control.h"
#include "apps/braid/lab/plan.h"
#include "apps/braid/lab/routers.h"
#include "apps/braid/run/run.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "transport/wire/format.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVariable = "BRAID_LAB";
constexpr const char* kAddresses = "addresses";  // A line for each node.
constexpr const char* kOwner = "owner";          // The pid of --exit-with, if any.
constexpr Nanos kStartLimit = 60s;
constexpr Nanos kStopLimit = 10s;

fs::path default_directory() { return format("/tmp/braid-lab-{}", geteuid()); }

fs::path chosen_directory() {
  const char* chosen = std::getenv(kVariable);
  const bool is_set = chosen != nullptr && *chosen != '\0';
  return is_set ? fs::absolute(chosen).lexically_normal() : default_directory();
}

bool answers(const std::string& socket) { return Control(socket).fd() >= 0; }

bool links_are_up(const std::string& socket) { return all_links_up(Control(socket).status()); }

std::string last_line(const fs::path& log) {
  const std::string text(absl::StripAsciiWhitespace(read_file(log)));
  return text.substr(text.rfind('\n') + 1);
}

void stop(pid_t pid) {
  const Fd process = open_process(pid);
  if (!process) return;
  if (!signal_process(process, SIGTERM) && errno == EPERM) throw_errno("cannot stop the lab");
  signal_process(process, SIGCONT);
  if (await_readable(process.get(), kStopLimit)) return;
  signal_process(process, SIGKILL);
  await_readable(process.get(), kStopLimit);
}

}  // namespace

Lab::Lab() : directory_(chosen_directory()) {
  struct stat owner{};
  const bool shared = directory_ != default_directory() && access(directory_.c_str(), X_OK) == 0;
  if (stat(directory_.c_str(), &owner) == 0 && owner.st_uid != geteuid() && !shared) {
    throw UsageError(format("{} is another user's; change {}", directory_.string(), kVariable));
  }
}

fs::path Lab::file(uint32_t node, const char* extension) const {
  return directory_ / format("node{}.{}", node, extension);
}

std::vector<std::string> Lab::addresses() const {
  if (!exists(directory_ / kAddresses)) return {};
  return absl::StrSplit(read_file(directory_ / kAddresses), '\n', absl::SkipEmpty());
}

std::string Lab::address(uint32_t node) const {
  const std::vector<std::string> all = addresses();
  if (all.empty()) {
    throw std::runtime_error(format("no lab is up in {}; run `braid lab up`", directory_.string()));
  }
  if (node >= all.size()) throw UsageError(format("the lab has nodes 0 to {}", all.size() - 1));
  return all[node];
}

std::string Lab::socket(uint32_t node) const {
  address(node);
  return file(node, "sock");
}

pid_t Lab::pid(uint32_t node) const {
  const pid_t found = daemon_at(socket(node));
  if (found != 0) return found;
  throw std::runtime_error(
      format("node {}'s daemon is not running; see {}", node, file(node, "log").string()));
}

Environment Lab::environment(uint32_t node, bool gpu_memory) const {
  const std::string path = socket(node);
  Environment environment = shim_environment(path, job_settings_in_lab(path, node, gpu_memory));
  environment[kVariable] = directory_;
  environment["PATH"] = with_first("PATH", program_directory());
  return environment;
}

void Lab::set_faults(const FaultChanges& changes) const {
  Json request{{"command", "set_faults"}};
  const auto add = [&](const char* key, const auto& value) {
    if (value) request[key] = *value;
  };
  add("loss", changes.loss);
  add("reorder", changes.reorder);
  add("duplicate", changes.duplicate);
  add("corrupt", changes.corrupt);
  add("rate_gbps", changes.rate_gbps);
  if (changes.burst) {
    request["burst"] = changes.burst->packets;
    request["burst_ns"] = changes.burst->time.count();
  }
  if (changes.delay) request["delay_ns"] = changes.delay->count();
  if (request.size() == 1) throw UsageError("name a fault to set, such as --loss 1");
  add("plane", changes.plane);

  const uint32_t first = changes.node.value_or(0);
  address(first);
  const size_t end = changes.node ? first + 1 : addresses().size();
  for (uint32_t node = first; node < end; ++node) {
    Control control(file(node, "sock"));
    for (const channel::DeviceInfo& device : control.devices()) {
      request["device"] = device.name.data();
      control.call(request);
    }
  }
}

void Lab::prepare_directory() const {
  if ((directory_ / "plane15.vhost").string().size() > channel::kMaxSocketPath) {
    throw UsageError(format("{} is too long a path for the lab's sockets; set {} to a shorter one",
                            directory_.string(), kVariable));
  }
  if (fs::create_directories(directory_)) fs::permissions(directory_, fs::perms::owner_all);
}

// Locks a file and not the directory, because each daemon locks the directory to make its socket.
Fd Lab::lock() const {
  Fd file(open((directory_ / kAddresses).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) throw_errno("cannot write in " + directory_.string());
  checked(flock(file.get(), LOCK_EX), "flock");
  return file;
}

void Lab::up(const LabOptions& options) {
  const LabPlan plan(options, directory_);
  const auto require_down = [&] {
    for (uint32_t node = 0; node < addresses().size(); ++node) {
      if (daemon_at(file(node, "sock")) == 0) continue;
      throw std::runtime_error(
          format("a lab is already up in {}; run `braid lab down`", directory_.string()));
    }
  };
  require_down();
  down();  // What a lab that was killed has left.
  prepare_directory();
  const Fd locked = lock();
  require_down();

  try {
    std::string all;
    for (uint32_t node = 0; node < options.nodes; ++node) all += plan.address(node) + '\n';
    write_file(directory_ / kAddresses, all);
    if (options.owner) write_file(directory_ / kOwner, std::to_string(*options.owner));
    for (uint32_t node = 0; node < options.nodes; ++node) {
      write_file(file(node, "yaml"), plan.config(node, file(node, "sock")));
    }
    start(options);
  } catch (...) {
    down();
    throw;
  }
  for (uint32_t node = 0; node < options.nodes; ++node) {
    fmt::print(stderr, "node {} is up at {}\n", node, plan.address(node));
  }
}

Process Lab::start_daemon(uint32_t node) const {
  const Fd log(open(file(node, "log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (!log) throw_errno("cannot write " + file(node, "log").string());
  Command command{program_directory() / "braidd", "--config", file(node, "yaml")};
  if (exists(directory_ / kOwner)) {
    command.insert(command.end(), {"--exit-with", read_file(directory_ / kOwner)});
  }
  if (const LabNamespaces namespaces(directory_); namespaces.exist()) {
    command = namespaces.inside(LabFabric::node(node), command);
  }
  // DPDK's mlx5 driver must get the real libibverbs, and DPDK makes a directory of its own.
  return {command,
          {.environment = {{"LD_LIBRARY_PATH", std::nullopt}, {"RUNTIME_DIRECTORY", directory_}},
           .output = log.get(),
           .errors = log.get(),
           .detached = true}};
}

void Lab::await(uint32_t node, bool (*is_ready)(const std::string& socket), Process* daemon,
                const StopSignals& signals) const {
  for (const Nanos deadline = monotonic_now() + kStartLimit; monotonic_now() < deadline;) {
    try {
      if (is_ready(file(node, "sock"))) return;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is still starting.
    }
    if (const std::optional<int> status = daemon != nullptr ? daemon->wait(0s) : std::nullopt) {
      const std::string why =
          format("node {} did not start: {}", node, last_line(file(node, "log")));
      if (*status == kExitUsage) throw UsageError(why);
      throw std::runtime_error(why);
    }
    if (signals.interrupt(5ms)) throw std::runtime_error("interrupted");
  }
  throw std::runtime_error(format("node {} did not come up", node));
}

void Lab::start(const LabOptions& options) const {
  const StopSignals signals;
  if (options.routed()) LabRouters(directory_).build(options);
  std::vector<Process> daemons;
  // One at a time, since a virtio port needs its vhost end to be there.
  for (uint32_t node = 0; node < options.nodes; ++node) {
    await(node, answers, &daemons.emplace_back(start_daemon(node)), signals);
  }
  for (uint32_t node = 0; node < options.nodes; ++node) {
    await(node, links_are_up, &daemons[node], signals);
  }
  for (Process& daemon : daemons) daemon.release();
}

void Lab::restart(uint32_t node) const {
  const std::string own_address = address(node);
  const Fd locked = lock();
  const bool vhost = LabPlan::uses_vhost(read_file(file(node, "yaml")));
  const uint32_t peer = node == 0 ? 1 : 0;
  const bool has_vhost_peer = vhost && daemon_at(file(peer, "sock")) != 0;
  if (vhost && !has_vhost_peer && node == 1) {
    throw std::runtime_error("node 1's ports connect to node 0's; run `braid lab restart 0` first");
  }

  stop(daemon_at(file(node, "sock")));
  const StopSignals signals;
  Process daemon = start_daemon(node);
  await(node, answers, &daemon, signals);
  // Any other link is up at once, or has been broken on purpose.
  if (has_vhost_peer) {
    await(node, links_are_up, &daemon, signals);
    await(peer, links_are_up, nullptr, signals);
  }
  daemon.release();
  fmt::print(stderr, "node {} is up at {}\n", node, own_address);
}

// The directory may hold the user's own files too, so only ours are removed.
void Lab::down() {
  const size_t nodes = addresses().size();
  if (nodes == 0) return;
  for (size_t node = nodes; node-- > 0;) {
    stop(daemon_at(file(node, "sock")));
    for (const char* extension : {"yaml", "log", "sock"}) fs::remove(file(node, extension));
  }
  for (uint32_t plane = 0; plane < wire::kMaxPlanes; ++plane) {
    fs::remove(directory_ / format("plane{}.vhost", plane));
  }
  const LabNamespaces namespaces(directory_);
  stop(namespaces.holder());
  namespaces.forget();
  fs::remove(directory_ / kOwner);
  fs::remove(directory_ / kAddresses);
  std::error_code not_empty;
  for (const char* made : {"dpdk/rte", "dpdk", ""}) fs::remove(directory_ / made, not_empty);
}

}  // namespace braid::cli
