#include "drivers/port/capture.h"

#include <algorithm>

#include "drivers/os/error.h"

namespace braid {
namespace {

using Record = CaptureRing::Record;

size_t record_bytes(size_t frame_bytes) {
  return (2 * sizeof(Record) + frame_bytes - 1) / sizeof(Record) * sizeof(Record);
}

size_t bytes_to_end(uint64_t position) {
  return CaptureRing::kBytes - position % CaptureRing::kBytes;
}

}  // namespace

void CaptureWriter::write(Bytes frame) {
  if (frame.empty() || !claim_frame()) return;
  auto& ring = memory_.mapping.as<CaptureRing>();
  const size_t size = record_bytes(frame.size());
  uint64_t position = reserved_.load();
  size_t skipped = 0;
  for (bool reserved = false; !reserved;) {
    skipped = size > bytes_to_end(position) ? bytes_to_end(position) : 0;
    const uint64_t end = position + skipped + size;
    if (end > ring.read.load(std::memory_order_acquire) + CaptureRing::kBytes) {
      ++ring.dropped;
      ++frames_left_;
      return;
    }
    reserved = reserved_.compare_exchange_weak(position, end);
  }
  if (skipped > 0) ring.record_at(position).length = Record::kSkipToStart;

  Record& record = ring.record_at(position + skipped);
  record.unix_ns = Nanos(std::chrono::system_clock::now().time_since_epoch()).count();
  std::copy_n(frame.data(), frame.size(), reinterpret_cast<uint8_t*>(&record + 1));
  record.length.store(frame.size(), std::memory_order_release);
}

bool CaptureWriter::claim_frame() {
  for (uint64_t left = frames_left_.load(); left > 0;) {
    if (frames_left_.compare_exchange_weak(left, left - 1)) return true;
  }
  return false;
}

CaptureReader::CaptureReader(int fd) : mapping_(fd, sizeof(CaptureRing)) {
  if (!mapping_) throw_errno("cannot map the capture ring");
}

// Goes at most once round the ring, so that the caller can check for signals under load.
size_t CaptureReader::drain(const std::function<void(Nanos, Bytes)>& consume) {
  auto& ring = mapping_.as<CaptureRing>();
  size_t frames = 0;
  const uint64_t first = ring.read.load();
  for (uint64_t position = first; position < first + CaptureRing::kBytes;) {
    Record& record = ring.record_at(position);
    const uint64_t length = record.length.load(std::memory_order_acquire);
    if (length == 0) break;
    size_t size = bytes_to_end(position);
    if (length != Record::kSkipToStart) {
      consume(Nanos(record.unix_ns), {reinterpret_cast<const uint8_t*>(&record + 1), length});
      size = record_bytes(length);
      ++frames;
    }
    std::fill_n(&ring.records[position % CaptureRing::kBytes], size, 0);
    position += size;
    ring.read.store(position, std::memory_order_release);
  }
  return frames;
}

}  // namespace braid
