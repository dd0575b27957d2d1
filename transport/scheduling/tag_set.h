#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "transport/message/tag.h"

namespace braid {

/// A QP's tags, and whose turn it is to send.
class TagSet {
 public:
  Tag* find(uint8_t number) const {
    if (number < tags_.size() && tags_[number]->number() == number) return tags_[number].get();
    const auto found = std::ranges::lower_bound(tags_, number, {}, &Tag::number);
    return found != tags_.end() && (*found)->number() == number ? found->get() : nullptr;
  }

  Tag& add(std::unique_ptr<Tag> tag) {
    const auto position = std::ranges::lower_bound(tags_, tag->number(), {}, &Tag::number);
    return **tags_.insert(position, std::move(tag));
  }

  void remove(const Tag& tag) {
    tags_.erase(std::ranges::find(tags_, &tag, &std::unique_ptr<Tag>::get));
  }

  bool empty() const { return tags_.empty(); }
  auto begin() const { return tags_.begin(); }
  auto end() const { return tags_.end(); }

  bool any_ready() const { return !ready_.empty(); }
  void mark_ready(Tag& tag) { ready_.enlist(tag.ready_link); }

  /// The tag whose turn it is, or null. A tag with nothing to send loses its place.
  Tag* next_ready(bool requests_held) {
    while (!ready_.empty() && !ready_.front()->has_fragment(requests_held)) ready_.pop_front();
    return ready_.front();
  }

  template <class Visitor>
  void for_each_ready(bool requests_held, Visitor visit) {
    for (Tag *tag = ready_.front(), *next = nullptr; tag != nullptr; tag = next) {
      next = tag->ready_link.next();
      tag->has_fragment(requests_held) ? visit(*tag) : tag->ready_link.unlink();
    }
  }

  void end_turn(Tag& tag) { ready_.push_back(tag.ready_link); }

 private:
  List<Tag> ready_;
  absl::InlinedVector<std::unique_ptr<Tag>, 2> tags_;  // By number.
};

}  // namespace braid
