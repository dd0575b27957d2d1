#include "transport/message/copy.h"

#include <algorithm>

namespace braid {

size_t CopyBatch::flush_all() {
  size_t failures = 0;
  while (!copies_.empty()) {
    // Order matters only within one program, so programs take turns.
    const MemorySpace* space = copies_.front().space;
    std::erase_if(copies_, [&](const Copy& copy) {
      if (copy.space != space) others_.push_back(copy);
      return copy.space != space;
    });
    failures += perform(copies_);
    copies_.clear();
    if (!others_.empty()) copies_.swap(others_);
  }
  return failures;
}

size_t CopyBatch::perform(std::span<Copy> copies) {
  size_t failures = 0;
  while (!copies.empty()) {
    copies = copies.subspan(copies.front().space->perform(copies));
    if (copies.empty()) break;

    ++failures;
    const void* owner = copies.front().owner;
    *copies.front().failed = true;
    copies = copies.subspan(1);
    const auto cancelled = std::ranges::remove_if(copies, [&](const Copy& copy) {
      const bool cancel = copy.dependent && copy.owner == owner;
      if (cancel) *copy.failed = true;
      return cancel;
    });
    copies = copies.first(copies.size() - cancelled.size());
  }
  return failures;
}

}  // namespace braid
