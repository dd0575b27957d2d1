// The shim's handler of faults. It is installed once in a process, so each case has a new one.

#include "drivers/shim/verbs/copier/guarded_copy.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "drivers/os/error.h"
#include "drivers/os/system.h"

namespace braid::shim {
namespace {

using testing::ExitedWithCode;
using testing::KilledBySignal;

constexpr size_t kBytes = 64 << 10;
constexpr int kWrong = 1;
constexpr int kHandled = 7;

void set_action(int number, struct sigaction action) { sigaction(number, &action, nullptr); }

void copy_all(uint8_t* target, Bytes source) { std::ranges::copy(source, target); }

bool guarded_copy(uint8_t* target, const uint8_t* source, size_t bytes) {
  return CopyGuard().copy(copy_all, target, {source, bytes});
}

/// Memory that is good, protected, and beyond the end of its file.
class GuardedCopy : public testing::Test {
 protected:
  GuardedCopy() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    checked(ftruncate(file.get(), 2 * kBytes), "ftruncate");
    pages = Mapping(file.get(), 3 * kBytes);
    checked(mprotect(closed(), kBytes, PROT_NONE), "mprotect");
  }

  uint8_t* closed() const { return pages.data() + kBytes; }

  /// Gives the program its action for SIGSEGV, and then survives each kind of fault.
  void copy_with_faults_under(struct sigaction action) {
    prctl(PR_SET_DUMPABLE, 0);
    set_action(SIGSEGV, action);
    if (guarded_copy(closed(), source.data(), kBytes) ||
        guarded_copy(source.data(), closed(), kBytes) ||
        guarded_copy(pages.data() + 2 * kBytes, source.data(), kBytes) ||
        !guarded_copy(pages.data(), source.data(), kBytes) || pages.data()[kBytes - 1] != 1) {
      _exit(kWrong);
    }
  }

  void fault() const { *static_cast<volatile uint8_t*>(closed()) = 1; }

  const Fd file{memfd_create("pages", MFD_CLOEXEC)};
  Mapping pages;
  std::vector<uint8_t> source = std::vector<uint8_t>(kBytes, 1);
};

struct sigaction calling(void (*handler)(int), unsigned flags = 0) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  return action;
}

TEST_F(GuardedCopy, SurvivesFaultsOnAThreadThatBlocksEverySignal) {
  const auto run = [&] {
    sigset_t mask;
    sigfillset(&mask);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    copy_with_faults_under(calling(SIG_DFL));
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    _exit(sigismember(&mask, SIGSEGV) == 1 ? 0 : kWrong);
  };
  EXPECT_EXIT(run(), ExitedWithCode(0), "");
}

TEST_F(GuardedCopy, OneGuardMakesCopiesUntilTheFirstFaultAndNoneAfterIt) {
  const auto run = [&] {
    CopyGuard guard;
    const bool as_expected =
        guard.copy(copy_all, pages.data(), source) && guard.copy(copy_all, pages.data(), source) &&
        !guard.copy(copy_all, closed(), source) && !guard.copy(copy_all, closed(), source);
    _exit(as_expected ? 0 : kWrong);
  };
  EXPECT_EXIT(run(), ExitedWithCode(0), "");
}

TEST_F(GuardedCopy, LeavesTheProgramsOwnFaultsFatal) {
  EXPECT_EXIT((copy_with_faults_under(calling(SIG_DFL)), fault()), KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((copy_with_faults_under(calling(SIG_DFL)), raise(SIGSEGV)), KilledBySignal(SIGSEGV),
              "");
}

TEST_F(GuardedCopy, PassesTheProgramsOwnFaultsToItsHandler) {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int /*number*/, siginfo_t* info, void* /*context*/) {
    _exit(info->si_code == SEGV_ACCERR ? kHandled : kWrong);
  };
  EXPECT_EXIT((copy_with_faults_under(action), fault()), ExitedWithCode(kHandled), "");
}

// Open MPI's is such a handler.
TEST_F(GuardedCopy, DoesNotUseUpAHandlerThatRunsOnlyOnce) {
  const auto report = [](int /*number*/) { checked(write(STDERR_FILENO, "once", 4), "write"); };
  EXPECT_EXIT((copy_with_faults_under(calling(report, SA_RESETHAND)), fault()),
              KilledBySignal(SIGSEGV), "^once$");
}

TEST_F(GuardedCopy, TouchesNothingOnceTheProgramHasReplacedTheHandler) {
  const auto run = [&] {
    copy_with_faults_under(calling(SIG_DFL));
    set_action(SIGSEGV, calling([](int /*number*/) { _exit(kWrong); }));
    _exit(guarded_copy(closed(), source.data(), kBytes) ? kWrong : 0);
  };
  EXPECT_EXIT(run(), ExitedWithCode(0), "");
}

TEST_F(GuardedCopy, NorOnceItHasPutTheHandlerBackWithOtherFlags) {
  const auto run = [&] {
    copy_with_faults_under(calling(SIG_DFL));
    std::signal(SIGSEGV, std::signal(SIGSEGV, SIG_IGN));
    _exit(guarded_copy(pages.data(), source.data(), kBytes) ? kWrong : 0);
  };
  EXPECT_EXIT(run(), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace braid::shim
