#include "drivers/rdmacm/refusal.h"

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>

namespace braid::shim::cm {

int refuse(int error, const char* format, ...) {
  const NoCancellation uninterrupted;
  std::array<char, 256> line;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  complain("%s", line.data());
  return error;
}

int refuse_without_daemon() {
  static std::atomic<bool> explained = false;
  if (explained.exchange(true)) return ENODEV;
  return refuse(
      ENODEV,
      "braidd has stopped, and its rdma_cm ids with it; once it is back, make a new event channel");
}

int refuse_without_device(const char* call) {
  return refuse(EINVAL,
                "%s: the id has no device yet; resolve an address, or bind it to a device's", call);
}

int refuse_inherited() {
  return refuse(EBADF,
                "an rdma_cm channel cannot be used in the child of a fork, nor can its ids; make "
                "new ones there");
}

}  // namespace braid::shim::cm
