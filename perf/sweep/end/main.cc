// One end of a sweep's measurements, which `braid sweep` starts: an ordinary verbs program, or a
// TCP one. Its standard output is the socket of a Link.

#include <absl/strings/ascii.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sweep/end/end.h"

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

bool follow(End& end, Link& link) {
  while (const std::optional<Json> request = link.receive(kIdleLimit)) {
    if (request->at("do") == "bye") return true;
    try {
      if (const std::optional<Json> reply = answer(end, *request, link)) link.send(*reply);
    } catch (const NothingMoved&) {
      link.send({{"stalled", true}});
    }
  }
  return false;
}

// The status is kExitUsage if it was never greeted, kExitFailure if the sweep broke off.
int run(std::string_view kind, const std::string& where) {
  Link link{Fd(STDOUT_FILENO)};
  int failure = kExitUsage;
  try {
    const std::optional<Json> hello = link.receive(kGreetingLimit);
    if (!hello) return failure;
    if (hello->value("version", 0) != kLinkVersion) {
      throw std::runtime_error("the two ends have different versions of `braid sweep`");
    }
    failure = kExitFailure;
    const std::unique_ptr<End> end = kind == "tcp" ? make_tcp_end(where) : make_verbs_end(where);
    link.send({{"machine", describe_machine()}, {"device", end->describe()}});
    if (follow(*end, link)) return 0;
  } catch (const std::exception& error) {
    const bool usage = dynamic_cast<const UsageError*>(&error) != nullptr;
    link.send({{"error", error.what()}, {"usage", usage}});
  }
  return failure;
}

}  // namespace
}  // namespace braid::sweep

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("This program is a part of `braid sweep`.\n", stderr);
    return braid::kExitUsage;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Entering a user namespace may have cleared it.
  return braid::sweep::run(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "braid sweep: %s\n", error.what());
  return braid::kExitFailure;
}
