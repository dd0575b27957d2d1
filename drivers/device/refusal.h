#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

namespace braid::device {

/// A client's request that is not carried out, and has changed nothing.
class Refusal : public std::runtime_error {
 public:
  Refusal(int error_number, const std::string& why)
      : std::runtime_error(why), error(error_number) {}

  int error;
};

inline void require(bool condition, const char* why, int error = EINVAL) {
  if (!condition) throw Refusal(error, why);
}

inline void require_below(size_t count, size_t limit, const char* plural) {
  if (count < limit) return;
  throw Refusal(ENOMEM, "an open device has at most " + std::to_string(limit) + ' ' + plural);
}

}  // namespace braid::device
