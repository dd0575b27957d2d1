// The programs of the soak. Each is a process that uses both nodes, so it can check every byte.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <string>

#include "test/support/stream.h"

namespace braid::test {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  uint64_t seed() { return random_(); }
  uint32_t below(uint32_t limit) { return random_() % limit; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 random_;
};

using Sockets = std::array<std::string, 2>;

/// Connects, works for a while, and ends. One in eight registers a large region meanwhile.
Traffic::Totals visit(uint64_t seed, const Sockets& sockets);

/// Keeps the same QPs at work until SIGTERM. It writes to standard error once they are connected.
/// After SIGUSR1 it stops itself, when it next has no region and no work.
Traffic::Totals reside(uint64_t seed, const Sockets& sockets);

}  // namespace braid::test
