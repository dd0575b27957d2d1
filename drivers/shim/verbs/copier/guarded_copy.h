#pragma once

#include <cstddef>

namespace braid::shim {

/// A memcpy that returns false if a page faults, having copied any part of the bytes.
///
/// The first call installs a handler of SIGSEGV and SIGBUS, which passes every other such signal on
/// to the program's. Once the program has replaced that handler, this copies nothing and returns
/// false. Each call makes four system calls, so it suits only long copies.
bool guarded_copy(void* to, const void* from, size_t bytes);

}  // namespace braid::shim
