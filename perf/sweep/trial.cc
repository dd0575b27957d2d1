#include "perf/sweep/trial.h"

#include <algorithm>
#include <cmath>

#include "braid/verbs.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "transport/wire/format.h"

namespace braid::sweep {
namespace {

// Completions come in order, so the queue must outlast the repair of its oldest message.
constexpr uint32_t kUsualBytesInFlight = 8 << 20;
constexpr uint32_t kUsualMostDepth = 512;

constexpr double kBucketsPerFactorE = 100;
constexpr uint64_t kFewestSamples = 10;

void require(bool condition, const std::string& rule) {
  if (!condition) throw UsageError(rule);
}

}  // namespace

uint32_t Trial::depth() const {
  if (method.depth != 0) return method.depth;
  const uint32_t one_for_each_qp =
      std::min<uint64_t>(point.qps, Method::kMaxBytesInFlight / point.size);
  return std::max(std::clamp(kUsualBytesInFlight / point.size, 2U, kUsualMostDepth),
                  one_for_each_qp);
}

uint32_t Trial::latency_size() const {
  return method.latency_size != 0 ? method.latency_size : point.size;
}

void Point::validate_faults() const {
  require(loss_percent >= 0 && loss_percent <= 100, "--loss is from 0 to 100 percent");
  require(reorder_percent >= 0 && reorder_percent <= 100, "--reorder is from 0 to 100 percent");
  require(burst.is_valid(), format("--burst takes {}", Burst::kExpected));
  require(delay >= 0s && delay <= Nanos(BRAID_MAX_FAULT_DELAY_NS), "--delay is at most 1s");
  require(rate_gbps == 0 || (rate_gbps >= 0.01 && rate_gbps <= 3200),
          "--rate is from 10M to 3200G, or 0 for no bottleneck");
}

void Trial::validate() const {
  point.validate_faults();
  require(point.qps >= 1 && point.qps <= Point::kMaxQps,
          format("--qps is from 1 to {}", Point::kMaxQps));
  require(!point.is_braid() || point.operation == "write" || point.operation == "read" ||
              point.operation == "send",
          format("--operation takes write, read or send, not '{}'", point.operation));
  require(point.profile.size() < BRAID_MAX_PROFILE_NAME,
          format("a --profile has at most {} characters", BRAID_MAX_PROFILE_NAME - 1));
  require(point.flows <= wire::kMaxFlows, format("--flows is at most {}", wire::kMaxFlows));
  require(point.size >= 1 && std::max(point.size, method.latency_size) <= Method::kMaxSize,
          format("--size and --latency-size are from 1 byte to {} MiB", Method::kMaxSize >> 20));
  require(method.depth <= Method::kMaxDepth, format("--depth is at most {}", Method::kMaxDepth));
  require(uint64_t{depth()} * std::max(point.size, latency_size()) <= Method::kMaxBytesInFlight,
          format("{} messages of {} bytes are more than {} MiB; give a smaller --depth", depth(),
                 std::max(point.size, latency_size()), Method::kMaxBytesInFlight >> 20));
  require(std::min(method.duration, method.timeout) >= 1ms &&
              std::max(method.duration, method.timeout) <= Method::kLongestTime,
          "--duration and --timeout are from 1ms to an hour");
}

void Histogram::add(Nanos time) {
  ++buckets[std::lround(kBucketsPerFactorE * std::log(std::max(time, 1ns).count()))];
}

Histogram& Histogram::operator+=(const Histogram& other) {
  for (const auto& [bucket, count] : other.buckets) buckets[bucket] += count;
  return *this;
}

uint64_t Histogram::samples() const {
  uint64_t total = 0;
  for (const auto& [bucket, count] : buckets) total += count;
  return total;
}

std::optional<double> Histogram::percentile(uint32_t per_mille) const {
  const uint64_t total = samples();
  const uint64_t rank = (total * per_mille + 999) / 1000;
  if (total < kFewestSamples || rank == total) return std::nullopt;
  auto bucket = buckets.begin();
  for (uint64_t seen = bucket->second; seen < rank; seen += bucket->second) ++bucket;
  return std::exp(bucket->first / kBucketsPerFactorE) / 1000;
}

Counts& Counts::operator+=(const Counts& other) {
  arrived += other.arrived;
  dropped += other.dropped;
  bursts += other.bursts;
  overflows += other.overflows;
  data_packets += other.data_packets;
  needed_retransmits += other.needed_retransmits;
  spurious_retransmits += other.spurious_retransmits;
  reordered += other.reordered;
  return *this;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    uint8_t byte = text[at];
    // U+0080 to U+009F are control characters too.
    const bool is_c1 = byte == 0xc2 && at + 1 < text.size() && (text[at + 1] & 0xe0) == 0x80;
    if (is_c1) byte = text[++at];
    if (is_c1 || (byte < ' ' && byte != '\t') || byte == 0x7f) {
      shown += format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

}  // namespace braid::sweep
