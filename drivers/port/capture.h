// Frames pass from a worker to `braid capture` through a ring in shared memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "drivers/os/system.h"
#include "transport/base/bytes.h"

namespace braid {

struct CaptureRing {
  static constexpr size_t kBytes = size_t{64} << 20;

  /// Precedes each frame. Records are padded to its size, and one of length zero skips to the
  /// start.
  struct Record {
    int64_t unix_ns;
    uint64_t length;
  };

  alignas(64) std::atomic<uint64_t> written;  // Bytes, ever.
  std::atomic<uint64_t> dropped;              // Frames that found the ring full.
  alignas(64) std::atomic<uint64_t> read;
  alignas(64) uint8_t records[kBytes];
};

class CaptureWriter {
 public:
  explicit CaptureWriter(uint64_t frames);

  /// Ignores frames beyond the number asked for, and never waits for the reader.
  void write(Bytes frame);

  int fd() const { return memory_.fd.get(); }

 private:
  SharedMemory memory_{"braid-capture", sizeof(CaptureRing)};
  uint64_t frames_left_;
  uint64_t written_ = 0;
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
