// One end of a sweep's measurements, which `braid sweep` starts: an ordinary verbs program, a TCP
// one, or the parent of the user's job. Its standard output is the socket of a Link.

#include <absl/functional/function_ref.h>
#include <absl/strings/ascii.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sweep/daemon.h"
#include "perf/sweep/end/end.h"
#include "perf/sweep/end/job_runner.h"

namespace braid::sweep {
namespace {

constexpr Nanos kGreetingLimit = 10s;
constexpr Nanos kIdleLimit = 24h;  // A director that has died closes the link long before.

std::string processor_name() {
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (!line.starts_with("model name")) continue;
    return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "unknown processor";
}

Json describe_machine() {
  utsname system{};
  checked(uname(&system), "uname");
  return {{"processor", processor_name()},
          {"cpus", std::thread::hardware_concurrency()},
          {"memory_bytes", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)},
          {"architecture", system.machine},
          {"kernel", system.release},
          {"braid", BRAID_VERSION}};
}

/// Nullopt for a request that has no reply.
std::optional<Json> answer(End& end, const Json& request, const Link& link) {
  const std::string what = request.at("do");
  if (what == "open") {
    const Trial trial = request.at("trial");
    trial.validate();
    return Json{{"address", end.open(trial, request.at("target"))}};
  }
  if (what == "join") {
    end.join(request.at("address"));
    return Json::object();
  }
  if (what == "serve") {
    end.serve(request.at("size"), link);
    return std::nullopt;
  }
  if (what == "stream") return end.stream();
  if (what == "ping") return end.ping();
  if (what == "round") return end.round();
  if (what == "check") {
    return Json{{"bytes", end.check(request.at("first"), request.at("end"), request.at("size"))}};
  }
  if (what == "close") return end.close();
  throw std::runtime_error("the request is unknown");
}

/// Answers the greeting and then each request. Returns whether the sweep said goodbye.
bool follow(Link& link, const Json& device,
            absl::FunctionRef<std::optional<Json>(const Json&)> reply_to) {
  link.send({{"machine", describe_machine()}, {"device", device}, {"uid", geteuid()}});
  while (const std::optional<Json> request = link.receive(kIdleLimit)) {
    if (request->at("do") == "bye") return true;
    try {
      if (const std::optional<Json> reply = reply_to(*request)) link.send(*reply);
    } catch (const TrialFailed& failure) {
      link.send({{"failed", failure.outcome}, {"why", failure.what()}});
    }
  }
  return false;
}

bool be_verbs_end(Link& link, const std::string& device) {
  const std::unique_ptr<End> end = make_verbs_end(device);
  LocalDaemon daemon(channel::socket_path(), device);
  return follow(link, end->describe(), [&](const Json& request) -> std::optional<Json> {
    if (request.at("do") == "read") return Json(daemon.read());
    if (request.at("do") != "hold") return answer(*end, request, link);
    const Point point = request.at("point");
    point.validate_faults();
    daemon.hold(point);
    return Json::object();
  });
}

bool be_tcp_end(Link& link, const std::string& address) {
  const std::unique_ptr<End> end = make_tcp_end(address);
  return follow(link, end->describe(),
                [&](const Json& request) { return answer(*end, request, link); });
}

// The command comes only from this program's arguments, and never over a link.
bool be_job_runner(Link& link, const Command& command) {
  const JobRunner runner(command);
  return follow(link, nullptr, [&](const Json& request) {
    return std::optional<Json>(runner.run(request.at("timeout"), request.at("pattern"), link));
  });
}

// The status is kExitUsage if it was never greeted, kExitFailure if the sweep broke off.
int run(std::string_view kind, const Command& arguments) {
  Link link{Fd(STDOUT_FILENO)};
  int failure = kExitUsage;
  try {
    const std::optional<Json> hello = link.receive(kGreetingLimit);
    if (!hello) return failure;
    if (hello->value("version", 0) != kLinkVersion) {
      throw std::runtime_error("the two ends have different versions of `braid sweep`");
    }
    failure = kExitFailure;
    const bool finished = kind == "job"   ? be_job_runner(link, arguments)
                          : kind == "tcp" ? be_tcp_end(link, arguments.front())
                                          : be_verbs_end(link, arguments.front());
    if (finished) return 0;
  } catch (const std::exception& error) {
    const bool usage = dynamic_cast<const UsageError*>(&error) != nullptr;
    link.send({{"error", error.what()}, {"usage", usage}});
  }
  return failure;
}

}  // namespace
}  // namespace braid::sweep

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("This program is a part of `braid sweep`.\n", stderr);
    return braid::kExitUsage;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A change of user or of user namespace may have cleared it.
  return braid::sweep::run(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "braid sweep: %s\n", error.what());
  return braid::kExitFailure;
}
