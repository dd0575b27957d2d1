#include "perf/sweep/end/job_runner.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "perf/sweep/end/job_output.h"

namespace braid::sweep {
namespace {

constexpr Nanos kReapInterval = 2ms;

/// Carries a job's standard output and standard error. The job waits while it is full.
struct OutputPipe {
  OutputPipe() {
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe2");
    reader = Fd(ends[0]);
    writer = Fd(ends[1]);
  }

  /// Passes on what has come, if anything has. It never waits, since `writer` stays open.
  void read_into(JobOutput& output) const {
    if (!await_readable(reader.get(), 0s)) return;
    std::string text(checked(fcntl(reader.get(), F_GETPIPE_SZ), "F_GETPIPE_SZ"), '\0');
    text.resize(checked(TEMP_FAILURE_RETRY(read(reader.get(), text.data(), text.size())), "read"));
    output.add(text);
  }

  Fd reader;
  Fd writer;
};

/// Reaps the children that have ended, and returns whether any are left.
bool has_children() {
  pid_t reaped = 0;
  do {
    reaped = waitpid(-1, nullptr, WNOHANG);
  } while (reaped > 0);
  return reaped == 0;
}

/// Every process below this one.
std::set<pid_t> descendants() {
  std::multimap<pid_t, pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t pid = 0;
    std::string stat;  // "PID (NAME) STATE PARENT ...", where NAME may hold anything.
    if (!absl::SimpleAtoi(entry.path().filename().string(), &pid) ||
        !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) {
      continue;
    }
    char state = 0;
    pid_t parent = 0;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
    children.emplace(parent, pid);
  }
  std::set<pid_t> found;
  for (std::vector<pid_t> parents{getpid()}; !parents.empty();) {
    auto [child, end] = children.equal_range(parents.back());
    for (parents.pop_back(); child != end; ++child) {
      if (found.insert(child->second).second) parents.push_back(child->second);
    }
  }
  return found;
}

// SIGTERM is sent once, because a second one makes mpirun abandon its ranks. SIGKILL is repeated,
// to catch processes that were forked meanwhile.
void end_descendants(const OutputPipe& pipe, JobOutput& output) {
  const Nanos kill_at = monotonic_now() + JobRun::kGrace;
  for (bool asked = false; has_children(); asked = true) {
    const Nanos now = monotonic_now();
    if (now > kill_at + JobRun::kGrace) {
      throw std::runtime_error("some of the job's processes cannot be killed");
    }
    if (!asked || now > kill_at) {
      for (const pid_t pid : descendants()) kill(pid, asked ? SIGKILL : SIGTERM);
    }
    pipe.read_into(output);
    std::this_thread::sleep_for(kReapInterval);
  }
  pipe.read_into(output);
}

Process start(const Command& command, const Fd& output) {
  try {
    return {command, {.output = output.get(), .errors = output.get(), .detached = true}};
  } catch (const std::system_error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace

JobRunner::JobRunner(Command command) : command_(std::move(command)) {
  checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
  checked(prctl(PR_SET_PDEATHSIG, 0), "prctl");
  checked(setsid(), "setsid");
}

JobRun JobRunner::run(Nanos timeout, const std::string& pattern, const Link& link) const {
  JobOutput output(pattern);
  const OutputPipe pipe;
  const Nanos began_at = monotonic_now();
  Process job = start(command_, pipe.writer);
  const Fd ending = open_process(job.pid());

  JobRun result;
  for (bool is_over = false; !is_over;) {
    std::array<pollfd, 4> watched{{{link.fd(), POLLIN},
                                   {signals_.fd(), POLLIN},
                                   {ending.get(), POLLIN},
                                   {pipe.reader.get(), POLLIN}}};
    TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), (timeout - result.elapsed) / 1ms + 1));
    result.elapsed = monotonic_now() - began_at;
    result.status = job.wait(0s).value_or(JobRun::kTimedOut);
    is_over = result.status != JobRun::kTimedOut || result.elapsed >= timeout ||
              watched[0].revents != 0 || watched[1].revents != 0;
    pipe.read_into(output);
  }
  job.release();
  end_descendants(pipe, output);
  if (signals_.interrupt(0s)) throw std::runtime_error("it was stopped by a signal");
  result.figure = output.figure().value_or(-1);
  result.output = output.tail();
  return result;
}

}  // namespace braid::sweep
