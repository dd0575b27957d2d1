#pragma once

#include <cstdint>

#include "transport/base/ring.h"
#include "transport/message/context.h"

namespace braid {

/// A tag's posted receives, by CSN.
class ReceiveQueue {
 public:
  ReceiveQueue(Pool<Receive>& pool, TagListener& listener) : pool_(pool), listener_(listener) {}
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;
  ~ReceiveQueue();

  /// Numbers the receives from `csn`, including those already posted.
  void start_at(uint16_t csn);
  void set_unordered(bool unordered) { unordered_ = unordered; }

  void post(const ReceiveRequest& request);

  /// Null unless a receive with that CSN is posted and has not completed.
  Receive* find(uint16_t csn) const;
  uint16_t highest_csn() const { return first_csn_ + receives_.size() - 1; }

  /// Reports the receive's completion as soon as the ordering mode allows, and frees it.
  void finish(Receive& receive);

  /// Completes everything: `culprit`, which may be null, with `status`, and the rest as flushed.
  void flush(const Receive* culprit, Status status);

 private:
  void report(Receive*& receive);

  Pool<Receive>& pool_;
  TagListener& listener_;
  Ring<Receive*> receives_;  // Null where one has completed out of order; never at the front.
  uint16_t first_csn_ = 0;
  bool unordered_ = false;
};

}  // namespace braid
