#include "drivers/port/ip/neighbour_table.h"

#include <algorithm>

namespace braid::net {
namespace {

// After these, the neighbour may have moved, so the whole link is asked.
constexpr uint32_t kDirectQuestions = 2;

// A dead neighbour must not cost the link a steady stream of broadcasts.
Nanos pause_after(uint32_t unanswered) {
  constexpr uint32_t kQuestionsPerDoubling = 4;
  constexpr uint32_t kMaxDoublings = 5;
  return NeighbourTable::kAskAgainAfter *
         (1 << std::min(unanswered / kQuestionsPerDoubling, kMaxDoublings));
}

}  // namespace

NeighbourTable::Entry& NeighbourTable::entry_for(const IpAddress& neighbour) {
  if (const auto found = entries_.find(neighbour); found != entries_.end()) return found->second;
  if (++added_ > kMaxStrangers) {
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

NeighbourTable::Advice NeighbourTable::look_up(const IpAddress& neighbour, Nanos max_age,
                                               Nanos now) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entry_for(neighbour);
  entry.wanted = true;
  if (entry.mac && now < entry.confirmed_at + max_age) {
    return {entry.mac, Question::kNone, entry.confirmed_at + max_age};
  }
  if (now < entry.next_question_at) return {entry.mac, Question::kNone, entry.next_question_at};

  const bool direct = entry.mac && entry.unanswered < kDirectQuestions;
  entry.next_question_at = now + pause_after(entry.unanswered++);
  return {entry.mac, direct ? Question::kToKnownMac : Question::kToAll, entry.next_question_at};
}

NeighbourTable::Lesson NeighbourTable::learn(const IpAddress& neighbour, const MacAddress& mac,
                                             bool create, Nanos now) {
  const std::lock_guard lock(mutex_);
  if (!create && !entries_.contains(neighbour)) return Lesson::kNothingNew;
  Entry& entry = entry_for(neighbour);
  const Entry old = std::exchange(entry, {.mac = mac, .wanted = entry.wanted, .confirmed_at = now});
  if (old.mac == mac) return Lesson::kNothingNew;
  ++(old.mac ? moved_ : found_);
  return old.mac ? Lesson::kMoved : Lesson::kFound;
}

}  // namespace braid::net
