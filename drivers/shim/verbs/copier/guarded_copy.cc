#include "drivers/shim/verbs/copier/guarded_copy.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csetjmp>

namespace braid::shim {
namespace {

struct CopyUnderWay {
  bool touches(const void* address) const {
    const auto at = reinterpret_cast<uintptr_t>(address);
    return at - to < bytes || at - from < bytes;
  }

  uintptr_t to;
  uintptr_t from;
  size_t bytes;
  sigjmp_buf after_fault;
};

// With any other model of thread-local storage, a read in the handler could allocate memory.
[[gnu::tls_model("initial-exec")]] thread_local std::atomic<CopyUnderWay*> under_way = nullptr;

struct FaultSignal {
  int number;
  struct sigaction programs_action;
};
std::array<FaultSignal, 2> fault_signals{{{SIGSEGV}, {SIGBUS}}};

// Does what the kernel would have done with no handler of the shim's.
void pass_on(const FaultSignal& signal, siginfo_t* info, void* context) {
  const struct sigaction& action = signal.programs_action;
  const bool was_sent = info->si_code <= 0;  // Otherwise the instruction faults again on return.
  if (action.sa_handler == SIG_IGN && was_sent) return;
  const bool is_fatal = action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN;
  if (is_fatal || (action.sa_flags & SA_RESETHAND) != 0) std::signal(signal.number, SIG_DFL);
  if (is_fatal) {
    if (was_sent) raise(signal.number);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal.number, info, context);
  } else {
    action.sa_handler(signal.number);
  }
}

void on_fault(int number, siginfo_t* info, void* context) {
  CopyUnderWay* const copy = under_way;
  if (copy != nullptr && info->si_code > 0 && copy->touches(info->si_addr)) {
    siglongjmp(copy->after_fault, 1);
  }
  pass_on(*std::ranges::find(fault_signals, number, &FaultSignal::number), info, context);
}

// The handler takes the mask and the flags of the program's, which thus runs as it asked to.
void install_handler() {
  for (FaultSignal& signal : fault_signals) {
    sigaction(signal.number, nullptr, &signal.programs_action);
    struct sigaction own = signal.programs_action;
    own.sa_sigaction = on_fault;
    own.sa_flags = static_cast<int>((own.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
    sigaction(signal.number, &own, &signal.programs_action);
  }
}

// A program that saves and restores the handler with `signal` drops SA_SIGINFO.
bool has_handler(const FaultSignal& signal) {
  struct sigaction current{};
  return sigaction(signal.number, nullptr, &current) == 0 && current.sa_sigaction == on_fault &&
         (current.sa_flags & SA_SIGINFO) != 0;
}

bool has_handlers() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handler);
  return std::ranges::all_of(fault_signals, has_handler);
}

}  // namespace

// The kernel kills a process whose thread faults with the signal blocked.
CopyGuard::CopyGuard() : has_handlers_(has_handlers()) {
  if (!has_handlers_) return;
  sigset_t faults;
  sigemptyset(&faults);
  for (const FaultSignal& signal : fault_signals) sigaddset(&faults, signal.number);
  pthread_sigmask(SIG_UNBLOCK, &faults, &programs_mask_);
}

CopyGuard::~CopyGuard() {
  if (has_handlers_) pthread_sigmask(SIG_SETMASK, &programs_mask_, nullptr);
}

// The jump out of the handler leaves the signal blocked, so a second fault would be fatal.
bool CopyGuard::copy(Function function, uint8_t* target, Bytes source) {
  if (!has_handlers_ || has_faulted_) return false;
  CopyUnderWay copy;
  copy.to = reinterpret_cast<uintptr_t>(target);
  copy.from = reinterpret_cast<uintptr_t>(source.data());
  copy.bytes = source.size();
  if (sigsetjmp(copy.after_fault, 0) == 0) {
    under_way.store(&copy, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    function(target, source);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  } else {
    has_faulted_ = true;
  }
  under_way.store(nullptr, std::memory_order_relaxed);
  return !has_faulted_;
}

}  // namespace braid::shim
