// Exceptions are for set-up and control. Nothing on the packet path throws.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace braid {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

/// The command line or a file is wrong. The program exits with kExitUsage.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] inline void throw_errno(const std::string& what, int error = errno) {
  throw std::system_error(error, std::generic_category(), what);
}

/// Passes on the result of a system call, unless it failed.
template <class Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw_errno(what);
  return result;
}

}  // namespace braid
