#include "drivers/shim/verbs/copier/copy_group.h"

#include <sched.h>

#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"

namespace braid::shim {
namespace {

using channel::StagedCopy;
using Kind = StagedCopy::Kind;

constexpr uint32_t kWordBytes = 8;

// The CPU copies this much in about the time that one call of the driver takes.
constexpr uint32_t kLongestGatheredBytes = 32 << 10;

// A GPU that is not stalled finishes a group well within the first of these.
constexpr Nanos kLongestSpin = 200us;
constexpr Nanos kLongestSleep = 1ms;

/// The first copy, and those after it that may be merged with it.
std::span<const StagedCopy> leading_alike(std::span<const StagedCopy> copies) {
  const Kind kind = copies.front().kind;
  if (kind != Kind::kLoad && kind != Kind::kStore) return copies.first(1);
  return {copies.begin(),
          std::ranges::find_if(copies, [&](const StagedCopy& copy) { return copy.kind != kind; })};
}

}  // namespace

// If the GPU fails, nobody can tell which of the copies it had made, so the first counts as failed.
Copied CopyGroup::make(std::span<const StagedCopy> copies) {
  if (!succeeded(driver_.use(stream_))) return {.failed = true};
  const Copied started = start_all(copies);
  return await() ? started : Copied{.failed = true};
}

// When the driver refuses a merged run, its copies are started again singly, to find the one at
// fault. That repeats some of them harmlessly, since nothing that follows them has been started.
Copied CopyGroup::start_all(std::span<const StagedCopy> copies) {
  size_t count = 0;
  while (count < copies.size()) {
    const std::span<const StagedCopy> alike = leading_alike(copies.subspan(count));
    if (alike.size() > 1 && start_merged(alike)) {
      count += alike.size();
      continue;
    }
    for (const StagedCopy& copy : alike) {
      const uint32_t started = start({copy.address, ring_ + copy.offset, copy.length}, copy.kind);
      if (started < copy.length) return {count, true, started};
      ++count;
    }
  }
  return {count};
}

// Long stores may pass each other unless they overlap, so they are put in order of address. That
// brings together the packets of a message that arrived out of order, or among another's.
bool CopyGroup::start_merged(std::span<const StagedCopy> alike) {
  const Kind kind = alike.front().kind;
  std::span<Run> runs = join(alike);
  if (kind == Kind::kStore) {
    std::ranges::sort(runs, {}, &Run::address);
    const auto overlap = [](const Run& low, const Run& high) { return low.end() > high.address; };
    runs = std::ranges::adjacent_find(runs, overlap) == runs.end() ? gather(runs) : join(alike);
  }
  return std::ranges::all_of(runs, [&](const Run& run) { return start(run, kind) == run.length; });
}

// Keeps the copies' order, and joins each to the one before it where both its ends continue that.
std::span<CopyGroup::Run> CopyGroup::join(std::span<const StagedCopy> alike) {
  size_t count = 0;
  for (const StagedCopy& copy : alike) {
    const Run next{copy.address, ring_ + copy.offset, copy.length};
    Run* const last = count > 0 ? &runs_[count - 1] : nullptr;
    if (last != nullptr && last->end() == next.address && last->host + last->length == next.host) {
      last->length += next.length;
    } else {
      runs_[count++] = next;
    }
  }
  return {runs_.data(), count};
}

// Replaces short runs that are adjacent on the GPU with one run, whose bytes the CPU puts together.
std::span<CopyGroup::Run> CopyGroup::gather(std::span<Run> sorted) {
  const auto stay_apart = [](const Run& low, const Run& high) {
    return low.end() != high.address || std::max(low.length, high.length) > kLongestGatheredBytes;
  };
  size_t count = 0;
  for (auto first = sorted.begin(); first != sorted.end();) {
    auto end = std::adjacent_find(first, sorted.end(), stay_apart);
    if (end != sorted.end()) ++end;
    Run whole = *first;
    if (end - first > 1) {
      whole.host = gathered_;
      for (const Run& part : std::span(first, end)) {
        gathered_ = std::copy_n(part.host, part.length, gathered_);
      }
      whole.length = gathered_ - whole.host;
    }
    sorted[count++] = whole;
    first = end;
  }
  return sorted.first(count);
}

// Returns how many of the run's first bytes the driver has taken. The bytes of one call arrive in
// no order, so a store that must ascend takes a call for each word.
uint32_t CopyGroup::start(const Run& run, Kind kind) {
  uint32_t done = 0;
  while (done < run.length) {
    const uint64_t address = run.address + done;
    const std::optional<GpuAllocation> allocation = allocations_.first_in(address, address + 1);
    if (!allocation) break;
    uint64_t end = std::min(run.end(), allocation->end);
    if (kind == Kind::kStoreAscending) end = std::min(end, (address / kWordBytes + 1) * kWordBytes);
    const MutableBytes piece(run.host + done, end - address);
    if (!succeeded(kind == Kind::kLoad ? driver_.load(stream_, address, piece)
                                       : driver_.store(stream_, address, piece))) {
      break;
    }
    done += piece.size();
  }
  return done;
}

// It waits without limit, because the GPU may use the ring until it has finished or failed.
bool CopyGroup::await() {
  if (!succeeded(driver_.mark(stream_))) return false;
  const Nanos began_at = read_clock(CLOCK_MONOTONIC);
  int result = 0;
  while ((result = driver_.poll(stream_)) == GpuDriver::kNotYet) {
    const Nanos waited = read_clock(CLOCK_MONOTONIC) - began_at;
    const timespec pause{0, std::min(waited / 4, kLongestSleep).count()};
    waited < kLongestSpin ? sched_yield() : nanosleep(&pause, nullptr);
  }
  return succeeded(result);
}

bool CopyGroup::succeeded(int error) const {
  if (error == 0) return true;
  refuse(EIO,
         "a copy to or from GPU memory failed with %s, and so does its QP; look for a kernel that "
         "failed, or for memory that was freed while it was registered",
         driver_.describe(error));
  return false;
}

}  // namespace braid::shim
