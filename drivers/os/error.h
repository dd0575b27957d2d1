// Exceptions are for set-up and control. Nothing on the packet path throws.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace braid {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

/// The call or the file was wrong, as opposed to something having failed.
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
