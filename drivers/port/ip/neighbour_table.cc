#include "drivers/port/ip/neighbour_table.h"

#include <algorithm>

namespace braid::net {
namespace {

// After this many unanswered requests the neighbour may have moved, so requests are broadcast.
constexpr uint32_t kUnicastRequests = 2;

// A dead neighbour must not cost the link a steady stream of broadcasts.
Nanos pause_after(uint32_t unanswered) {
  constexpr uint32_t kRequestsPerDoubling = 4;
  constexpr uint32_t kMaxDoublings = 5;
  return NeighbourTable::kRetryAfter *
         (1 << std::min(unanswered / kRequestsPerDoubling, kMaxDoublings));
}

}  // namespace

NeighbourTable::Entry& NeighbourTable::entry_for(const IpAddress& neighbour) {
  if (const auto found = entries_.find(neighbour); found != entries_.end()) return found->second;
  if (++added_ > kMaxUnusedEntries) {
    absl::erase_if(entries_,
                   [](const auto& each) { return !each.second.mac || !each.second.wanted; });
    added_ = 1;
  }
  // Real neighbours are learnt again within a round trip.
  if (entries_.size() >= kMaxEntries) entries_.clear();
  return entries_[neighbour];
}

size_t NeighbourTable::size() {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

NeighbourTable::Lookup NeighbourTable::look_up(const IpAddress& neighbour, Nanos max_age,
                                               Nanos now) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entry_for(neighbour);
  entry.wanted = true;
  if (entry.mac && now < entry.confirmed_at + max_age) {
    return {entry.mac, Request::kNone, entry.confirmed_at + max_age};
  }
  if (now < entry.next_request_at) return {entry.mac, Request::kNone, entry.next_request_at};

  const bool direct = entry.mac && entry.unanswered < kUnicastRequests;
  entry.next_request_at = now + pause_after(entry.unanswered++);
  return {entry.mac, direct ? Request::kUnicast : Request::kBroadcast, entry.next_request_at};
}

bool NeighbourTable::learn(const IpAddress& neighbour, const MacAddress& mac, bool create,
                           Nanos now) {
  const std::lock_guard lock(mutex_);
  if (!create && !entries_.contains(neighbour)) return false;
  Entry& entry = entry_for(neighbour);
  const Entry old = std::exchange(entry, {.mac = mac, .wanted = entry.wanted, .confirmed_at = now});
  if (old.mac == mac) return false;
  ++(old.mac ? moved_ : found_);
  return old.mac.has_value();
}

}  // namespace braid::net
