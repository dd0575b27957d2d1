#pragma once

#include <cstdint>

namespace braid {

/// Hands out source ports 49152 to 65535 in turn, to reuse each as late as possible (7.1).
class EntropyCounter {
 public:
  static constexpr int kPorts = 16384;

  explicit EntropyCounter(uint16_t start) : counter_(start) {}

  uint16_t next() { return kFirstPort | counter_++; }

 private:
  static constexpr uint16_t kFirstPort = 0xc000;

  uint16_t counter_;
};

}  // namespace braid
