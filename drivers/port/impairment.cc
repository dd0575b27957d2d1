#include "drivers/port/impairment.h"

#include <algorithm>

namespace braid {
namespace {

// Ethernet's preamble, header, checksum and gap, with IPv4 and UDP headers.
constexpr uint32_t kFramingBytes = 66;

}  // namespace

Impairment::~Impairment() {
  for (; !held_.empty(); held_.pop()) port_.release({&held_.top().datagram, 1});
}

size_t Impairment::receive_impaired(std::span<Datagram> burst, Nanos now) {
  for (const Datagram& datagram : burst.first(port_.receive(burst, now))) {
    if (!admit(datagram, now)) port_.release({&datagram, 1});
  }
  size_t count = 0;
  for (; count < burst.size() && next_deadline() <= now; held_.pop()) {
    burst[count++] = held_.top().datagram;
  }
  return count;
}

bool Impairment::admit(Datagram datagram, Nanos now) {
  PortCounters& counters = port_.counters;
  if (chance(settings_.loss)) {
    ++counters.injected_losses;
    return false;
  }
  if (held_.size() >= Port::kMaxHeld || !pass_bottleneck(datagram, now)) {
    ++counters.injected_overflows;
    return false;
  }
  if (datagram.size > 0 && chance(settings_.corrupt)) {
    ++counters.injected_corruptions;
    datagram.data[random_() % datagram.size] ^= 1 << random_() % 8;
  }

  Nanos due = std::max(now, bottleneck_free_at_) + settings_.delay;
  if (chance(settings_.reorder)) {
    ++counters.injected_reorders;
    due += lateness();
  }
  // Both copies share the buffer, which is released with the later one.
  if (chance(settings_.duplicate)) {
    ++counters.injected_duplicates;
    Datagram borrowed = datagram;
    borrowed.buffer = nullptr;
    held_.push({due, arrivals_++, borrowed});
    if (chance(0.5)) due += lateness();
  }
  held_.push({due, arrivals_++, datagram});
  return true;
}

bool Impairment::pass_bottleneck(Datagram& datagram, Nanos now) {
  if (settings_.rate_gbps <= 0) return true;
  const Nanos starts_at = std::max(now, bottleneck_free_at_);
  const double queued = static_cast<double>((starts_at - now).count()) * settings_.rate_gbps / 8;
  if (queued > kQueueBytes) return false;
  if (datagram.envelope.ecn != Ecn::kNotCapable &&
      chance((queued - kMarkFromBytes) / (kMarkAllBytes - kMarkFromBytes))) {
    ++port_.counters.injected_marks;
    datagram.envelope.ecn = Ecn::kCongested;
  }
  const double bits = 8.0 * (datagram.size + kFramingBytes);
  bottleneck_free_at_ = starts_at + Nanos(static_cast<int64_t>(bits / settings_.rate_gbps));
  return true;
}

bool Impairment::chance(double probability) {
  return probability > 0 && static_cast<double>(random_() >> 11) * 0x1p-53 < probability;
}

}  // namespace braid
