#include "drivers/shim/common/refusal.h"

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdint>
#include <cstdio>

#include "drivers/shim/common/support.h"

namespace braid::shim {
namespace {

using Line = std::array<char, 512>;

// A hash of each cause that has been explained, or zero. The size bounds the lines of a process.
std::array<std::atomic<uint64_t>, 64> explained;

[[gnu::constructor]] void explain_again_after_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    for (std::atomic<uint64_t>& cause : explained) cause = 0;
  });
}

/// True for only the first call with this cause, which is not zero.
bool is_new(uint64_t cause) {
  for (std::atomic<uint64_t>& slot : explained) {
    uint64_t seen = slot.load();
    if (seen == 0 && slot.compare_exchange_strong(seen, cause)) return true;
    if (seen == cause) return false;
  }
  return false;
}

[[gnu::format(printf, 1, 0)]] void print(const char* format, va_list arguments) {
  const NoCancellation uninterrupted;  // The caller may hold a lock.
  Line line;
  vsnprintf(line.data(), line.size(), format, arguments);
  fprintf(stderr, "braid: %s\n", line.data());
}

}  // namespace

void complain(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print(format, arguments);
  va_end(arguments);
}

int refuse(int error, const char* format, ...) {
  if (is_new(reinterpret_cast<uintptr_t>(format))) {
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
  }
  return result(error);
}

int refuse_for_descriptors(int error) {
  return refuse(error, "this program cannot open another descriptor: %s; raise `ulimit -n`",
                strerror(error));
}

int refuse_for_mapping() {
  return refuse(
      errno, "this program cannot map braidd's queues: %s; raise `ulimit -v` or vm.max_map_count",
      strerror(errno));
}

int refuse_port(unsigned port) {
  return refuse(EINVAL, "the device has no port %u; use port 1", port);
}

void explain_once(std::string_view why) {
  uint64_t cause = 0;
  for (const char letter : why) {
    if (letter < '0' || letter > '9') cause = 31 * cause + static_cast<unsigned char>(letter);
  }
  if (is_new(2 * cause + 1)) complain("%.*s", static_cast<int>(why.size()), why.data());
}

}  // namespace braid::shim

void braid_refuse_verb(const char* verb) {
  braid::shim::Line line;
  snprintf(line.data(), line.size(),
           "the device does not offer %s; turn that feature off in the program", verb);
  braid::shim::explain_once(line.data());
  errno = EOPNOTSUPP;
}
