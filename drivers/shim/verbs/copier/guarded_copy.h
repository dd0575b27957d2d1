#pragma once

#include <csignal>
#include <cstdint>

#include "transport/base/bytes.h"

namespace braid::shim {

/// While it exists, its thread can make copies that fail, and do not crash, when a page faults.
///
/// The first guard installs a handler of SIGSEGV and SIGBUS, which passes every other such signal
/// on to the program's. Once the program has replaced that handler, a new guard copies nothing. A
/// guard takes four system calls, so it suits only a long copy or many short ones.
class CopyGuard {
 public:
  using Function = void (*)(uint8_t* target, Bytes source);

  CopyGuard();
  CopyGuard(const CopyGuard&) = delete;
  ~CopyGuard();

  /// False if a page faults, by when `function` may have copied any part of the bytes. Every later
  /// call then fails too.
  bool copy(Function function, uint8_t* target, Bytes source);

 private:
  const bool has_handlers_;
  bool has_faulted_ = false;
  sigset_t programs_mask_;
};

}  // namespace braid::shim
