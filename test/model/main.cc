// Runs many trials of the model check, or replays one.

#include <absl/strings/numbers.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "test/model/trial.h"

namespace braid::test {
namespace {

constexpr const char* kUsage = "usage: model_check [--long] FIRST_SEED [COUNT]\n";

// Made before each trial, since a signal's handler may not format.
std::array<char, 256> replay_line;
size_t replay_bytes = 0;

void say_how_to_replay(int /*signal*/ = 0) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, replay_line.data(), replay_bytes);
}

void say_how_to_replay_on_death() {
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGINT, SIGTERM}) {
    struct sigaction action{};
    action.sa_handler = [](int received) {
      say_how_to_replay();
      raise(received);
    };
    action.sa_flags = SA_RESETHAND;
    sigaction(number, &action, nullptr);
  }
}

int check(uint64_t first, uint64_t count, Length length) {
  say_how_to_replay_on_death();
  uint64_t packets = 0;
  uint64_t retransmits = 0;
  Nanos slowest{};
  for (uint64_t seed = first; seed - first < count; ++seed) {
    replay_bytes =
        std::snprintf(replay_line.data(), replay_line.size(), "replay: model_check %s%lu\n",
                      length == Length::kLong ? "--long " : "", seed);
    const Outcome outcome = run_trial(random_schedule(seed, length));
    if (!outcome.complaint.empty() || testing::Test::HasFailure()) {
      std::fprintf(stderr, "seed %lu: %s\n", seed, outcome.complaint.c_str());
      say_how_to_replay();
      return 1;
    }
    packets += outcome.counters.tx_data_packets;
    retransmits += outcome.counters.tx_retransmits;
    slowest = std::max(slowest, outcome.recovery);
  }
  std::printf("%lu seeds match the model: %lu data packets, %lu resent; slowest recovery %.1f ms\n",
              count, packets, retransmits, static_cast<double>(slowest.count()) / 1e6);
  return 0;
}

}  // namespace
}  // namespace braid::test

int main(int argc, char** argv) {
  using braid::test::Length;
  std::span<char*> arguments(argv + 1, argv + argc);
  const bool is_long = !arguments.empty() && std::string_view(arguments[0]) == "--long";
  if (is_long) arguments = arguments.subspan(1);
  uint64_t first = 0;
  uint64_t count = 1;
  if (arguments.empty() || arguments.size() > 2 || !absl::SimpleAtoi(arguments[0], &first) ||
      (arguments.size() == 2 && !absl::SimpleAtoi(arguments[1], &count)) || count == 0) {
    std::fputs(braid::test::kUsage, stderr);
    return 2;
  }
  return braid::test::check(first, count, is_long ? Length::kLong : Length::kShort);
}
