// Frames pass from a device's workers to `braid capture` through a ring in shared memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "drivers/os/system.h"
#include "transport/base/bytes.h"

namespace braid {

struct CaptureRing {
  static constexpr size_t kBytes = size_t{64} << 20;

  /// Precedes each frame, which is padded to a multiple of sizeof(Record). Workers finish their
  /// records in any order, so a writer stores `length` last, and the reader zeroes what it has
  /// read.
  struct Record {
    static constexpr uint64_t kSkipToStart = UINT64_MAX;

    int64_t unix_ns;
    std::atomic<uint64_t> length;
  };

  Record& record_at(uint64_t position) {
    return *reinterpret_cast<Record*>(&records[position % kBytes]);
  }

  alignas(64) std::atomic<uint64_t> dropped;  // Frames that found the ring full.
  alignas(64) std::atomic<uint64_t> read;     // Total bytes consumed.
  alignas(64) uint8_t records[kBytes];
};

class CaptureWriter {
 public:
  explicit CaptureWriter(uint64_t frames) : frames_left_(frames) {}

  /// For any thread. Ignores frames beyond the number asked for, and never waits.
  void write(Bytes frame);

  int fd() const { return memory_.fd.get(); }

 private:
  bool claim_frame();

  SharedMemory memory_{"braid-capture", sizeof(CaptureRing)};
  std::atomic<uint64_t> frames_left_;
  std::atomic<uint64_t> reserved_ = 0;  // Total bytes that writers have claimed.
};

class CaptureReader {
 public:
  explicit CaptureReader(int fd);

  /// Passes on the frames that are waiting, and returns how many there were.
  size_t drain(const std::function<void(Nanos unix_time, Bytes frame)>& consume);

  uint64_t dropped() const { return mapping_.as<CaptureRing>().dropped.load(); }

 private:
  Mapping mapping_;
};

}  // namespace braid
