#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <pwd.h>

#include <array>
#include <thread>

#include "apps/braid/admin/control.h"
#include "apps/braid/host/commands.h"
#include "apps/braid/host/doctor/checks.h"
#include "apps/common/config/daemon_config.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

constexpr const char* kUnitUser = "braid";
constexpr Nanos kLinkTimeout = 5s;
constexpr std::array kLevelNames{"ok", "warning", "FAILED"};

// The doctor is often run just after a start, when links are still coming up.
std::optional<Json> status_at(const std::string& socket, std::string& why_not) {
  try {
    Control daemon(socket);
    const Nanos deadline = monotonic_now() + kLinkTimeout;
    while (!all_links_up(daemon.status()) && monotonic_now() < deadline)
      std::this_thread::sleep_for(100ms);
    return daemon.status();
  } catch (const std::runtime_error& error) {
    why_not = error.what();
    return std::nullopt;
  }
}

uid_t daemon_user(const std::string& named, const std::optional<Json>& status) {
  if (named.empty() && status) return status->at("uid");
  if (const passwd* entry = getpwnam(named.empty() ? kUnitUser : named.c_str())) {
    return entry->pw_uid;
  }
  uid_t number = geteuid();
  if (!named.empty() && !absl::SimpleAtoi(named, &number)) {
    throw UsageError(format("there is no user {}", named));
  }
  return number;
}

std::optional<daemon::Config> check_configuration(const std::string& file, Findings& findings) {
  try {
    daemon::Config config = daemon::load_config(file);
    findings.pass("config", format("{} is valid", file));
    return config;
  } catch (const UsageError& error) {
    findings.fail("config", error.what(), format("sudoedit {}", file));
    return std::nullopt;
  }
}

void check_daemon(const Json& status, Findings& findings) {
  const std::string version = status.at("version");
  if (status.at("retiring")) {
    findings.fail("daemon", "braidd is retiring, and refuses new programs",
                  "sudo braid retire --cancel");
  } else if (version != BRAID_VERSION) {
    findings.warn("daemon", format("braidd {} is running, and this is " BRAID_VERSION, version),
                  kRestart);
  } else {
    findings.pass("daemon", format("braidd {} answers at {}", version, channel::socket_path()));
  }
  for (const Json& device : status.at("devices")) {
    for (const Json& port : device.at("ports")) {
      const std::string name = port.at("name");
      if (!port.at("link_up")) {
        findings.fail("link",
                      format("{} is down; unless the log asks for a restart, look at its cable and "
                             "its switch port",
                             name),
                      "journalctl -u braidd -g link");
      } else if (port.at("drained")) {
        findings.warn("link", format("{} is drained", name), "sudo braid undrain " + name);
      }
      if (std::ranges::any_of(port.at("faults"), [](const Json& fault) { return fault != 0; })) {
        findings.fail(
            "faults", format("{} has injected faults", name),
            format("sudoedit {} && sudo braid reload   # take out faults and allow_faults",
                   status.value("config", daemon::kDefaultConfig)));
      }
    }
  }
}

bool runs_with(const Json& status, const daemon::Config& config) {
  std::error_code absent;
  return std::filesystem::equivalent(status.value("config", ""), config.file, absent);
}

void check_in_effect(const Json& status, const daemon::Config& config, Findings& findings) {
  if (status.at("config_digest") == daemon::digest_of(config.written)) return;
  findings.warn("config", format("{} has changes that braidd has not taken", config.file),
                format("sudo braid reload || {{ {}; }}", kRestart));
}

Findings run_checks(const DoctorOptions& options) {
  Findings findings;
  const Host host(options.root);
  const std::string socket = channel::socket_path();
  std::string why_not;
  const std::optional<Json> status = status_at(socket, why_not);
  const uid_t user = daemon_user(options.user, status);
  const std::optional<daemon::Config> config = check_configuration(
      options.config.empty() ? configuration_in_use() : options.config, findings);
  const bool elsewhere = !status && config && daemon_at(config->socket) != 0;
  if (config) {
    DaemonSetup setup{host, *config, user, status || elsewhere};
    if (status && runs_with(*status, *config)) {
      check_in_effect(*status, *config, findings);
      for (const Json& device : status->at("devices")) {
        setup.verbs_mtus[device.at("name").get<std::string>()] = device.at("max_mtu");
      }
    }
    check_hardware(setup, findings);
  }
  check_staging_pages(host, findings);

  if (status) {
    check_memory_locking(host, daemon_at(socket), findings);
    check_daemon(*status, findings);
  } else if (elsewhere) {
    findings.fail("daemon",
                  format("braidd is at {}, and programs look at {}", config->socket, socket),
                  format("export {}={}", channel::kSocketVariable, config->socket));
  } else {
    findings.fail("daemon", why_not, "sudo systemctl restart braidd");
  }
  check_socket_permissions(elsewhere ? config->socket : socket, findings);
  check_shim(options.program, findings);
  return findings;
}

}  // namespace

void run_doctor(const DoctorOptions& options) {
  const std::vector<Finding> findings = run_checks(options).all;
  Json json = Json::array();
  for (const auto& [level, check, text, fix] : findings) {
    const char* result = kLevelNames.at(static_cast<size_t>(level));
    json.push_back({{"check", check},
                    {"result", absl::AsciiStrToLower(result)},
                    {"text", text},
                    {"fix", fix}});
    if (options.json) continue;
    fmt::print("{:<8} {:<10} {}\n", result, check, text);
    if (!fix.empty()) fmt::print("{:<8} {:<10} $ {}\n", "", "", fix);
  }
  if (options.json) fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
  std::fflush(stdout);
  const auto failures = std::ranges::count(findings, Finding::Level::kFailure, &Finding::level);
  if (failures > 0) {
    throw std::runtime_error(format("{} of {} checks failed", failures, findings.size()));
  }
}

}  // namespace braid::cli
