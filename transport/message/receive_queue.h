#pragma once

#include <cstdint>

#include "transport/base/ring.h"
#include "transport/base/serial.h"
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

/// A tag's receives, by CSN: those posted to it, or those that it has drawn from a shared queue.
class ReceiveQueue {
 public:
  ReceiveQueue(Pool<Receive>& pool, TagListener& listener) : pool_(pool), listener_(listener) {}
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;
  ~ReceiveQueue();

  /// Numbers the receives from `csn`, including those already posted.
  void start_at(uint16_t csn);
  void set_unordered(bool unordered) { unordered_ = unordered; }
  bool unordered() const { return unordered_; }

  /// The shared queue outlives this one, to which nothing is posted.
  void draw_from(SharedReceiveQueue* shared) { shared_ = shared; }
  SharedReceiveQueue* shared() const { return shared_; }

  /// The PD of the buffers' keys, given the QP's.
  uint64_t pd_or(uint64_t own) const { return shared_ != nullptr ? shared_->pd() : own; }

  void post(const ReceiveRequest& request) { append(acquire_receive(pool_, request)); }

  /// Null unless a receive with that CSN is posted and has not completed.
  Receive* find(uint16_t csn) const;

  /// Like `find`, but draws up to `most` receives from the shared queue. It takes one for every
  /// skipped CSN too, or none at all, so that a message never has a buffer while an earlier one
  /// lacks one, which could deadlock a bounded pool (3.4.1).
  Receive* claim(uint16_t csn, int most);

  /// The last CSN that has a receive, or could draw one now.
  uint16_t highest_csn() const {
    return next_csn() - 1 + (shared_ != nullptr ? shared_->size() : 0);
  }

  /// Reports the receive's completion as soon as the ordering mode allows, and frees it.
  void finish(Receive& receive);

  /// Completes everything: `failed`, which may be null, with `status`, and the rest as flushed.
  /// Shared receives that no message has touched go back instead.
  void flush(const Receive* failed, Status status);

 private:
  uint16_t next_csn() const { return first_csn_ + receives_.size(); }
  void append(Receive& receive);
  void report(Receive*& receive);

  Pool<Receive>& pool_;
  TagListener& listener_;
  SharedReceiveQueue* shared_ = nullptr;
  Ring<Receive*> receives_;  // Null where one has completed out of order; never at the front.
  uint16_t first_csn_ = 0;
  bool unordered_ = false;
};

}  // namespace braid
