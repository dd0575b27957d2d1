#include "perf/sim/rivals/go_back_n.h"

#include <algorithm>

namespace braid::sim {
namespace {

constexpr uint8_t kEndsPart = 1;
constexpr uint8_t kWantsAck = 2;

}  // namespace

GoBackN::GoBackN(Model& model, ConnectionId connection, Route route, const Settings& settings)
    : model_(model),
      connection_(connection),
      route_(route),
      settings_(settings),
      timer_(model.events, [this] {
        timed_out_ = true;
        go_back();
      }) {}

void GoBackN::post(uint64_t message, uint32_t bytes) {
  const uint64_t end = posted_ + model_.packets_of(bytes);
  parts_.push_back({message, posted_, end, posted_bytes_, bytes});
  posted_ = end;
  posted_bytes_ += bytes;
  wake();
}

uint32_t GoBackN::send_next() {
  if (next_ == posted_) return 0;
  while (parts_[current_].end <= next_) ++current_;
  const Part& part = parts_[current_];
  const uint64_t offset = offset_of(part, next_);
  const uint32_t bytes = std::min<uint64_t>(model_.mtu, part.offset + part.bytes - offset);
  const uint64_t in_flight = offset + bytes - offset_of(parts_.front(), acknowledged_);
  const uint64_t window = settings_.window_bytes > 0 ? settings_.window_bytes : UINT64_MAX;
  if (in_flight > window && next_ > acknowledged_) return 0;

  const bool ends_part = next_ + 1 == part.end;
  const bool wants_ack =
      ends_part || (next_ + 1) % settings_.ack_every == 0 || in_flight + model_.mtu > window;
  if (next_ < never_sent_) {
    ++model_.counted.retransmits;
    if (timed_out_) ++model_.counted.timeout_retransmits;
  }
  model_.emit(
      route_, kDataPriority, *this,
      {.kind = kData,
       .flags = static_cast<uint8_t>((ends_part ? kEndsPart : 0) | (wants_ack ? kWantsAck : 0)),
       .payload_bytes = bytes,
       .message = part.message,
       .sequence = next_});
  never_sent_ = std::max(never_sent_, ++next_);
  // The timer runs only while an answer is owed, or a slow sender would time out between them.
  if (wants_ack) asked_ = next_;
  if (wants_ack && !timer_.is_set()) timer_.set_after(settings_.timeout);
  return bytes;
}

void GoBackN::handle(const Header& header) {
  if (header.kind == kData) return on_data(header);
  if (header.sequence < acknowledged_) return;
  on_acknowledged(header.sequence);
  if (header.kind == kNak) {
    timed_out_ = false;
    go_back();
  }
}

void GoBackN::on_data(const Header& header) {
  if (header.sequence > expected_) {
    if (!std::exchange(gap_reported_, true)) tell_sender({.kind = kNak, .sequence = expected_});
    return;
  }
  if (header.sequence < expected_) {
    ++model_.counted.spurious_retransmits;
    tell_sender({.kind = kAck, .sequence = expected_});
    return;
  }
  ++expected_;
  gap_reported_ = false;
  model_.count_delivered(connection_, header.payload_bytes);
  if ((header.flags & kWantsAck) != 0) tell_sender({.kind = kAck, .sequence = expected_});
  if ((header.flags & kEndsPart) != 0) model_.part_arrived(connection_, header.message);
}

void GoBackN::on_acknowledged(uint64_t expected) {
  if (expected == acknowledged_) return;
  acknowledged_ = expected;
  next_ = std::max(next_, expected);
  acknowledged_ < asked_ ? timer_.set_after(settings_.timeout) : timer_.cancel();
  while (!parts_.empty() && parts_.front().end <= expected) {
    if (current_ > 0) --current_;
    model_.part_completed(connection_, parts_.pop_front().message);
  }
  if (next_ < posted_) wake();
}

void GoBackN::go_back() {
  next_ = asked_ = acknowledged_;
  current_ = 0;
  timer_.cancel();
  wake();
}

}  // namespace braid::sim
