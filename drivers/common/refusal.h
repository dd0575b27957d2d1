#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace braid::device {

/// A client's request that is not carried out, and has changed nothing. The shim prints `why`,
/// which names the limit or the rule and says what to do.
class Refusal : public std::runtime_error {
 public:
  Refusal(int error_number, const std::string& why)
      : std::runtime_error(why), error(error_number) {}

  int error;
};

inline void require(bool condition, const char* why, int error = EINVAL) {
  if (!condition) throw Refusal(error, why);
}

/// `name` is the program's name for the value, and `reported_as` is the limit's in ibv_device_attr.
inline void require_within(const char* name, uint64_t value, uint64_t least, uint64_t most,
                           const char* reported_as = nullptr) {
  if (value >= least && value <= most) return;
  std::string why = std::string(name) + " is " + std::to_string(value) + "; give it a value from " +
                    std::to_string(least) + " to " + std::to_string(most);
  if (reported_as != nullptr) why += std::string(", the device's ") + reported_as;
  throw Refusal(EINVAL, why);
}

inline void require_below(size_t count, size_t limit, const char* plural) {
  if (count < limit) return;
  throw Refusal(ENOMEM, "an open device has at most " + std::to_string(limit) + ' ' + plural +
                            "; destroy some, or open the device again for more");
}

}  // namespace braid::device
