#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace braid::wire {

/// The 256 bits of a selective acknowledgment. Bit 0 stands for the FSN after the cumulative one.
class BitVector {
 public:
  static constexpr int kBits = 256;

  bool test(int bit) const { return ((words_[bit / 64] >> (bit % 64)) & 1) != 0; }
  void set(int bit) { words_[bit / 64] |= uint64_t{1} << (bit % 64); }
  bool any() const { return (words_[0] | words_[1] | words_[2] | words_[3]) != 0; }

  /// The length of the run of set bits that starts at bit 0.
  int leading_run() const {
    int run = 0;
    for (const uint64_t word : words_) {
      run += std::countr_one(word);
      if (word != ~uint64_t{0}) break;
    }
    return run;
  }

  /// Forgets the lowest `count` bits and moves the others down.
  void drop(int count) {
    const int skipped = count / 64;
    const int shift = count % 64;
    for (int i = 0; i < kWords; ++i) {
      const uint64_t carried = shift == 0 ? 0 : word(i + skipped + 1) << (64 - shift);
      words_[i] = word(i + skipped) >> shift | carried;
    }
  }

  /// The wire carries the vector as eight 32-bit words, lowest first.
  uint32_t wire_word(int index) const {
    return static_cast<uint32_t>(words_[index / 2] >> (32 * (index % 2)));
  }
  void merge_wire_word(int index, uint32_t bits) {
    words_[index / 2] |= uint64_t{bits} << (32 * (index % 2));
  }

  bool operator==(const BitVector&) const = default;

 private:
  static constexpr int kWords = kBits / 64;

  uint64_t word(int index) const { return index < kWords ? words_[index] : 0; }

  std::array<uint64_t, kWords> words_{};
};

}  // namespace braid::wire
