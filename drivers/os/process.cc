#include "drivers/os/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "drivers/os/error.h"
#include "drivers/os/system.h"

namespace braid {
namespace {

constexpr int kSignalledStatus = 128;

/// The arrays that exec takes. They are built before the fork, since the child may not allocate.
class Image {
 public:
  Image(const Command& command, const Environment& changes) {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string variable = *entry;
      if (!changes.contains(variable.substr(0, variable.find('=')))) variables_.push_back(variable);
    }
    for (const auto& [name, value] : changes) {
      if (value) variables_.push_back(name + '=' + *value);
    }
    argv_ = pointers_to(command);
    envp_ = pointers_to(variables_);
  }

  /// Returns only on failure. Unlike execvpe, it searches the new PATH.
  void execute() {
    char** const own = std::exchange(environ, envp_.data());
    execvp(argv_[0], argv_.data());
    environ = own;
  }

 private:
  static std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
    std::vector<char*> pointers(strings.size() + 1);  // The last stays null.
    for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
    return pointers;
  }

  std::vector<std::string> variables_;
  std::vector<char*> argv_;
  std::vector<char*> envp_;
};

void prepare_child(const Process::Options& options, pid_t parent) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (options.output >= 0) dup2(options.output, STDOUT_FILENO);
  if (options.errors >= 0) dup2(options.errors, STDERR_FILENO);
  if (options.detached) {
    setsid();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    // Otherwise the reader of an inherited pipe would wait for the detached child to end.
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  } else if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) {
    _exit(kExitFailure);
  }
}

}  // namespace

void execute(const Command& command, const Environment& environment) {
  Image(command, environment).execute();
  throw_errno("cannot run " + command.front());
}

Process::Process(const Command& command, const Options& options) {
  Image image(command, options.environment);
  EventPipe failure;
  const pid_t parent = getpid();
  pid_ = checked(fork(), "fork");
  int error = 0;
  if (pid_ == 0) {
    prepare_child(options, parent);
    image.execute();
    error = errno;
    _exit(write(failure.writer.get(), &error, sizeof error) < 0 ? kExitFailure : kExitUsage);
  }
  handle_ = open_process(pid_);
  failure.writer = Fd();
  if (TEMP_FAILURE_RETRY(read(failure.reader.get(), &error, sizeof error)) > 0) {
    waitpid(pid_, nullptr, 0);
    throw_errno("cannot run " + command.front(), error);
  }
}

Process::~Process() {
  if (!handle_) return;
  signal(SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void Process::signal(int number) const { signal_process(handle_, number); }

std::optional<int> Process::wait(Nanos limit) {
  if (handle_ && await_readable(handle_.get(), limit)) {
    int status = 0;
    checked(TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)), "waitpid");
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalledStatus + WTERMSIG(status);
    release();
  }
  return status_;
}

bool signal_process(const Fd& handle, int number) {
  return syscall(SYS_pidfd_send_signal, handle.get(), number, nullptr, 0) == 0;
}

}  // namespace braid
