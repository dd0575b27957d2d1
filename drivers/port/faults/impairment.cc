#include "drivers/port/faults/impairment.h"

namespace braid {

FaultSettings FaultSettings::followed_by(const FaultSettings& next) const {
  const auto either = [](double first, double second) { return first + second * (1 - first); };
  const auto [slower, faster] = std::minmax(rate_gbps, next.rate_gbps);
  return {.loss = either(loss, next.loss),
          .reorder = either(reorder, next.reorder),
          .duplicate = either(duplicate, next.duplicate),
          .corrupt = either(corrupt, next.corrupt),
          .delay = delay + next.delay,
          .rate_gbps = slower > 0 ? slower : faster,
          .burst = next.loss > 0 ? next.burst : burst};
}

Impairment::~Impairment() {
  for (DelayLine* line : {&held_, &held_for_qps_}) {
    for (Datagram datagram; line->take({&datagram, 1}, kNever) > 0;) release({&datagram, 1});
  }
}

size_t Impairment::impair_all(std::span<Datagram> burst, size_t arrived, Nanos now) {
  // Packets that need not wait still queue behind any that do.
  const bool queues = settings_.holds_packets() || !held_.empty();
  size_t count = 0;
  for (const Datagram& datagram : burst.first(arrived)) {
    if (!(queues ? hold(datagram, now) : survives(datagram, now))) {
      release({&datagram, 1});
    } else if (!queues) {
      burst[count++] = datagram;
    }
  }
  return queues ? held_.take(burst, now) : count;
}

size_t Impairment::apply_to_qps(const QpFaultTable& table, std::span<Datagram> burst,
                                size_t arrived, Nanos now) {
  size_t count = 0;
  for (const Datagram& datagram : burst.first(arrived)) {
    QpFaults* faults = table.find(datagram);
    if (faults != nullptr && faults->loses(now)) {
      release({&datagram, 1});
      continue;
    }
    const Nanos wait =
        faults == nullptr ? 0ns : faults->delay() + (faults->reorders() ? lateness() : 0ns);
    if (wait == 0ns) {
      burst[count++] = datagram;
    } else if (is_full()) {
      ++faults->counts.overflows;
      release({&datagram, 1});
    } else {
      held_for_qps_.hold(datagram, now + wait);
    }
  }
  return count + held_for_qps_.take(burst.subspan(count), now);
}

bool Impairment::survives(const Datagram& datagram, Nanos now) {
  if (settings_.loss > 0 && loss_.loses(now, random_())) {
    ++port_.counters.injected_losses;
    return false;
  }
  if (datagram.size > 0 && chance(settings_.corrupt)) {
    ++port_.counters.injected_corruptions;
    // There is no mCRC, and a NIC would drop the frame for its check sequence.
    if (port_.facts.direct_ethernet) return false;
    datagram.data[random_() % datagram.size] ^= 1 << random_() % 8;
  }
  return true;
}

// Returns false if the datagram is dropped. The bottleneck comes before the losses, so that a lost
// packet has used the link, as it has on a real one.
bool Impairment::hold(Datagram datagram, Nanos now) {
  PortCounters& counters = port_.counters;
  const std::optional<Nanos> through = is_full() ? std::nullopt : pass_bottleneck(datagram, now);
  if (!through) {
    ++counters.injected_overflows;
    return false;
  }
  if (!survives(datagram, now)) return false;

  Nanos due = *through + settings_.delay;
  if (chance(settings_.reorder)) {
    ++counters.injected_reorders;
    due += lateness();
  }
  if (chance(settings_.duplicate)) {
    ++counters.injected_duplicates;
    held_.hold(duplicate(datagram), due);
    if (chance(0.5)) due += lateness();
  }
  held_.hold(datagram, due);
  return true;
}

Datagram Impairment::duplicate(const Datagram& original) {
  auto bytes = std::make_unique_for_overwrite<uint8_t[]>(original.size);
  const Datagram copy{original.envelope, bytes.get(), original.size};
  std::copy_n(original.data, original.size, copy.data);
  duplicates_.emplace(copy.data, std::move(bytes));
  return copy;
}

void Impairment::release(std::span<const Datagram> datagrams) {
  port_.release(datagrams);
  if (duplicates_.empty()) return;
  for (const Datagram& datagram : datagrams) duplicates_.erase(datagram.data);
}

// Returns the time at which the datagram leaves the bottleneck, or nullopt if the queue is full.
std::optional<Nanos> Impairment::pass_bottleneck(Datagram& datagram, Nanos now) {
  // Ethernet's preamble, header, checksum and gap, with IPv4 and UDP headers.
  constexpr uint32_t kFramingBytes = 66;
  constexpr double kMaxSerializationNs = 1e10;  // Keeps times from overflowing at a tiny rate.
  const std::span queues = std::span(bottleneck_).first(datagram.envelope.dscp / 8 + 1);
  const Nanos starts_at = std::max(now, queues.back().load());
  if (settings_.rate_gbps <= 0) return starts_at;
  const double queued = static_cast<double>((starts_at - now).count()) * settings_.rate_gbps / 8;
  if (queued > kQueueBytes) return std::nullopt;

  const Nanos takes(static_cast<int64_t>(
      std::min(8.0 * (datagram.size + kFramingBytes) / settings_.rate_gbps, kMaxSerializationNs)));
  Nanos through{};
  for (std::atomic<Nanos>& queue : queues) {
    Nanos free_at = queue.load();
    do {
      through = std::max(now, free_at) + takes;
    } while (!queue.compare_exchange_weak(free_at, through));
  }
  if (datagram.envelope.ecn != Ecn::kNotCapable &&
      chance((queued - kMarkFromBytes) / (kMarkAllBytes - kMarkFromBytes))) {
    ++port_.counters.injected_marks;
    datagram.envelope.ecn = Ecn::kCongested;
  }
  return through;
}

bool Impairment::chance(double probability) {
  return probability > 0 && static_cast<double>(random_() >> 11) * 0x1p-53 < probability;
}

}  // namespace braid
