#include "test/support/lab.h"

#include <absl/strings/ascii.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"

namespace braid::test {
namespace {

Fd scratch_file() { return Fd(checked(memfd_create("output", MFD_CLOEXEC), "memfd_create")); }

std::string content_of(const Fd& file) { return read_file(format("/proc/self/fd/{}", file.get())); }

// Connecting to find out would use up the server's one connection.
bool is_listened_on(const std::string& port) {
  const std::string suffix = format(":{:04X}", std::stoi(port));
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream sockets(table);
    for (std::string line; std::getline(sockets, line);) {
      std::string number, local, remote, state;
      std::istringstream(line) >> number >> local >> remote >> state;
      if (local.ends_with(suffix) && state == "0A") return true;
    }
  }
  return false;
}

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  for (const Nanos deadline = monotonic_now() + kPatience; !condition();) {
    if (monotonic_now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string built(const std::string& program) { return program_directory() / program; }

std::ostream& operator<<(std::ostream& stream, const Result& result) {
  return stream << "exit status " << result.status << '\n' << result.out << result.err;
}

testing::AssertionResult succeeded(const Result& result) {
  return testing::AssertionResult(result.status == 0) << result;
}

Program::Program(const Command& command, const Environment& environment)
    : out_(scratch_file()),
      err_(scratch_file()),
      process_(command, {environment, out_.get(), err_.get()}) {}

std::string Program::errors_so_far() const { return content_of(err_); }

Result Program::finish() {
  const int status = process_.wait(kPatience).value_or(-1);
  return {status, content_of(out_), content_of(err_)};
}

// Not $TMPDIR, which may be too long for a socket's path.
TemporaryDirectory::TemporaryDirectory() {
  std::string name = "/tmp/braid-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_errno("mkdtemp");
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Lab::Lab(const Command& options, const std::string& settings) {
  write_file(scratch / "settings.yaml", settings);
  Command up{"up", "--exit-with", std::to_string(getpid()), "--settings",
             scratch / "settings.yaml"};
  const auto names_workers = [](const std::string& option) {
    return option.starts_with("--workers");
  };
  const char* workers = std::getenv("BRAID_TEST_WORKERS");  // For labs that leave it open.
  if (workers != nullptr && std::ranges::none_of(options, names_workers)) {
    up.push_back(format("--workers={}", workers));
  }
  checked_output(up + options);
}

Lab::~Lab() { command({"down"}); }

Lab& Lab::shared() {
  static Lab lab({}, "profiles: [{name: fixed-window}]");
  lab.set({"--loss=0", "--reorder=0", "--duplicate=0", "--corrupt=0", "--delay=0", "--rate=0"});
  return lab;
}

Result Lab::command(const Command& arguments) const {
  return run(Command{built("braid"), "lab"} + arguments, {{"BRAID_LAB", scratch / "lab"}});
}

std::string Lab::checked_output(const Command& arguments) const {
  const Result result = command(arguments);
  if (result.status != 0) throw std::runtime_error("braid lab " + arguments[0] + ": " + result.err);
  return std::string(absl::StripAsciiWhitespace(result.out));
}

void Lab::set(const Command& faults) const { checked_output(Command{"set"} + faults); }

Program Lab::start(int node, const Command& program, Environment environment) const {
  environment["BRAID_LAB"] = scratch / "lab";
  return Program(Command{built("braid"), "lab", "exec", std::to_string(node), "--"} + program,
                 environment);
}

Program Lab::serve(int node, const Command& program, const std::string& port) const {
  Program server = start(node, program + Command{"-p", port});
  eventually([&] { return server.has_ended() || is_listened_on(port); });
  return server;
}

Result Lab::run_pair(const Command& program) const {
  const std::string port = free_port();
  Program server = serve(0, program, port);
  if (server.has_ended()) return server.finish();
  Result client = exec(1, program + Command{"-p", port, "127.0.0.1"});
  if (client.status != 0) {
    client.err += "\nthe server: " + server.errors_so_far();
    return client;
  }
  const Result served = server.finish();
  return served.status != 0 ? served : client;
}

void Lab::end_daemon(int node, int signal) const {
  const Fd daemon = open_process(pid(node));
  if (!signal_process(daemon, signal) || !await_readable(daemon.get(), kPatience)) {
    throw std::runtime_error(format("the daemon of node {} did not end", node));
  }
}

std::string Lab::socket(int node) const { return scratch / format("lab/node{}.sock", node); }

std::string Lab::log(int node) const { return read_file(scratch / format("lab/node{}.log", node)); }

std::string Lab::address(int node) const {
  return checked_output({"address", std::to_string(node)});
}

pid_t Lab::pid(int node) const { return std::stoi(checked_output({"pid", std::to_string(node)})); }

nlohmann::json Lab::device(int node) const {
  const std::string status =
      checked_output({"exec", std::to_string(node), "--", "braid", "status", "--json"});
  return nlohmann::json::parse(status).at("devices").at(0);
}

uint64_t Lab::counter(int node, const std::string& name) const {
  return device(node).at("counters").at(name);
}

std::string free_port() {
  const Fd probe(checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  checked(bind(probe.get(), generic, size), "bind");
  checked(getsockname(probe.get(), generic, &size), "getsockname");
  return std::to_string(ntohs(address.sin_port));
}

}  // namespace braid::test
