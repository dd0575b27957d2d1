#include <absl/cleanup/cleanup.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "apps/braidd/node/node.h"
#include "apps/braidd/server/server.h"
#include "apps/common/program.h"
#include "drivers/os/signals.h"

namespace braid::daemon {
namespace {

// A worker that logs must never wait for whoever reads the log.
void start_logging(spdlog::level::level_enum level) {
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("braidd"));
  // The journal adds the time.
  spdlog::set_pattern(std::getenv("JOURNAL_STREAM") != nullptr ? "%l: %v"
                                                               : "%Y-%m-%d %T.%e %l: %v");
  spdlog::set_level(level);
}

// Each client takes five descriptors or more.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void run(const Config& config, std::optional<pid_t> owner) {
  const StopSignals signals;  // Before any thread starts.
  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();
  start_logging(config.log_level);

  const Fd owner_handle = owner ? open_process(*owner) : Fd();
  if (owner && !owner_handle)
    throw UsageError(format("there is no process {} for --exit-with", *owner));

  std::deque<Listener> listeners;
  listeners.emplace_back(config.socket);
  for (const JobSocket& socket : config.job_sockets)
    listeners.emplace_back(socket.path, socket.devices);
  Node node(config);
  apply_daemon_settings(config, node);
  spdlog::info("braidd {} is ready at {}", BRAID_VERSION, node.config.socket);
  sd_notify(0, "READY=1");
  Server server(listeners, node);
  const absl::Cleanup before_clients_go = [] { device::RingArena::keep_freed_rings = true; };
  server.run(signals, owner_handle);
  sd_notify(0, "STOPPING=1");
  spdlog::info("stopping; clients cut off: {}", node.clients.size());
}

// Any of dozens of system calls may be the one that meets a limit of the process.
void run_or_name_limit(const Config& config, std::optional<pid_t> owner) {
  try {
    run(config, owner);
  } catch (const std::system_error& error) {
    const char* limit = nullptr;
    if (error.code().value() == EMFILE) limit = "open files (ulimit -Hn, LimitNOFILE=)";
    if (error.code().value() == ENOMEM) limit = "memory (ulimit -v, MemoryMax=)";
    if (error.code().value() == EAGAIN) limit = "threads (ulimit -u, TasksMax=) or memory";
    if (limit == nullptr) throw;
    throw std::runtime_error(format("{}; raise the daemon's limit on {}", error.what(), limit));
  }
}

}  // namespace
}  // namespace braid::daemon

int main(int argc, char** argv) {
  std::string file;
  bool check = false;
  std::optional<pid_t> owner;
  const auto define = [&](CLI::App& app) {
    app.add_option("--config", file, "The YAML file")->type_name("FILE")->required();
    app.add_flag("--check", check, "Only validate the file");
    app.add_option("--exit-with", owner, "Stop when this process ends")->type_name("PID");
    app.footer(
        "Carries the RDMA traffic of programs that `braid run` starts, and logs to standard "
        "error.\n"
        "SIGTERM and SIGINT stop it. SIGHUP reloads the file, and logs what needs a restart.");
    app.callback([&] {
      const auto config = braid::daemon::load_config(file);
      if (check) {
        fmt::print("{} is valid\n", file);
      } else {
        braid::daemon::run_or_name_limit(config, owner);
      }
    });
  };
  return braid::run_program("braidd", 8, "Braid's daemon: RDMA over lossy Ethernet", argc, argv,
                            define);
}
