#include "test/fuzz/input.h"

#include <sys/types.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace braid::fuzz {
namespace {

// Nothing is parsed beyond this, and edits to payloads would be wasted.
constexpr size_t kHeaderBytes = 256;

std::atomic<uint64_t> random_state;

}  // namespace

void check(bool kept, const char* promise, std::source_location where) {
  if (kept) return;
  std::fprintf(stderr, "%s:%u: broken promise: %s\n", where.file_name(), where.line(), promise);
  std::abort();
}

void Input::spoil(MutableBytes victim) {
  const uint8_t choice = byte();
  if (choice < 160 || victim.empty()) return;
  for (int edits = 1 + choice % 3; edits > 0; --edits) {
    const MutableBytes from = victim.subspan(below(std::min(victim.size(), kHeaderBytes)));
    const uint8_t kind = byte();
    const MutableBytes field = from.first(std::min<size_t>(from.size(), 1 << kind / 4 % 4));
    switch (kind % 4) {
      case 0:
        from[0] += below(9) - 4;
        break;
      case 1:
        from[0] ^= 1 << below(8);
        break;
      case 2:
        std::ranges::fill(field, flag() ? 0 : UINT8_MAX);
        break;
      default:
        std::ranges::copy(bytes(field.size()), field.begin());
    }
  }
}

void Input::spoil(std::vector<uint8_t>& victim) {
  if (rarely()) victim.resize(below(victim.size() + 32));
  spoil(MutableBytes(victim));
}

}  // namespace braid::fuzz

// NOLINTBEGIN(readability-identifier-naming): the linker's and libFuzzer's names.
extern "C" {

ssize_t __wrap_getrandom(uint8_t* to, size_t bytes, unsigned /*flags*/) {
  for (uint8_t& byte : std::span(to, bytes)) {
    const uint64_t state = braid::fuzz::random_state += 0x9e3779b97f4a7c15;
    byte = (state ^ state >> 31) * 0xbf58476d1ce4e5b9 >> 56;
  }
  return static_cast<ssize_t>(bytes);
}

// A profile may name a library, and no input may choose what this process loads.
void* __real_dlopen(const char* path, int flags);
void* __wrap_dlopen(const char* /*path*/, int flags) { return __real_dlopen("/dev/null", flags); }

// libFuzzer puts libstdc++ before the runtime, which is harmless: its `new` calls our `malloc`.
// One input frees far less than this quarantine, and a larger one only misses the cache.
const char* __asan_default_options() { return "verify_asan_link_order=0:quarantine_size_mb=16"; }

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  braid::fuzz::random_state = 0;
  braid::fuzz::run(braid::fuzz::Input({data, size}));
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
