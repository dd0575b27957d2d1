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

CaptureWriter::CaptureWriter(uint64_t frames) : frames_left_(frames) {}

void CaptureWriter::write(Bytes frame) {
  if (frames_left_ == 0 || frame.empty()) return;
  auto& ring = memory_.mapping.as<CaptureRing>();
  const size_t size = record_bytes(frame.size());
  const size_t skipped = size > bytes_to_end(written_) ? bytes_to_end(written_) : 0;
  if (written_ + skipped + size - ring.read.load(std::memory_order_acquire) > CaptureRing::kBytes) {
    ring.dropped.fetch_add(1, std::memory_order_relaxed);
    return;
  }
  if (skipped > 0) store(&ring.records[written_ % CaptureRing::kBytes], Record{});
  written_ += skipped;

  const Nanos now = std::chrono::system_clock::now().time_since_epoch();
  uint8_t* at = &ring.records[written_ % CaptureRing::kBytes];
  std::ranges::copy(frame, store(at, Record{now.count(), frame.size()}));
  written_ += size;
  ring.written.store(written_, std::memory_order_release);
  --frames_left_;
}

CaptureReader::CaptureReader(int fd) : mapping_(fd, sizeof(CaptureRing)) {
  if (!mapping_) throw_errno("cannot map the capture ring");
}

size_t CaptureReader::drain(const std::function<void(Nanos, Bytes)>& consume) {
  auto& ring = mapping_.as<CaptureRing>();
  const uint64_t written = ring.written.load(std::memory_order_acquire);
  size_t frames = 0;
  for (uint64_t position = ring.read.load(); position < written;) {
    const uint8_t* at = &ring.records[position % CaptureRing::kBytes];
    const auto record = load<Record>(at);
    if (record.length > 0) {
      consume(Nanos(record.unix_ns), {at + sizeof record, record.length});
      ++frames;
    }
    position += record.length > 0 ? record_bytes(record.length) : bytes_to_end(position);
    ring.read.store(position, std::memory_order_release);
  }
  return frames;
}

}  // namespace braid
