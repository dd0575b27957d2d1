#pragma once

#include <cstdint>

#include "transport/base/ring.h"
#include "transport/message/context.h"

namespace braid {

Receive& acquire_receive(Pool<Receive>& pool, const ReceiveRequest& request);

/// Receives that no QP has drawn yet (3.4.1). It holds fewer than 32,768, the reach of a CSN.
class SharedReceiveQueue {
 public:
  /// The calls must not re-enter the engine.
  class Listener {
   public:
    virtual void on_limit_reached() = 0;

    /// While `wanted`, some peer may be held until a receive is posted.
    virtual void on_receive_wanted(bool wanted) = 0;

   protected:
    ~Listener() = default;
  };

  SharedReceiveQueue(Pool<Receive>& pool, uint64_t pd_id, Listener& listener)
      : pool_(pool), listener_(listener), pd_(pd_id) {}
  ~SharedReceiveQueue();

  uint64_t pd() const { return pd_; }
  size_t size() const { return receives_.size(); }

  void post(const ReceiveRequest& request) { add(acquire_receive(pool_, request)); }

  /// Null when it is empty, and then nothing may be taken.
  const Receive* oldest() const { return receives_.empty() ? nullptr : receives_.front(); }
  Receive& take();

  /// Returns a receive that was taken and will not complete.
  void put_back(Receive& receive);

  /// Unsettles the tag when its turn comes. Each new receive wakes one tag, since a peer that is
  /// woken in vain spends one of its RNR retries.
  void wait(Link<Tag>& tag);

  /// The listener is told, once, when a receive is taken and leaves fewer than this.
  uint32_t limit = 0;

 private:
  void add(Receive& receive);

  Pool<Receive>& pool_;
  Listener& listener_;
  const uint64_t pd_;
  Ring<Receive*> receives_;
  List<Tag> starved_;
  bool wanted_ = false;
};

}  // namespace braid
