// Which clients' doorbells a worker polls.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "drivers/channel/rings.h"
#include "drivers/common/owner_thread.h"
#include "drivers/os/poller.h"
#include "drivers/queues/poller_waker.h"
#include "drivers/worker/wakeup.h"

namespace braid::device {

/// Where work requests come from: one client.
class WorkSource {
 public:
  /// Hands the engine what was posted to the queues whose doorbells have been rung.
  virtual void take_work() = 0;

  /// Called after a copy has failed for any client, before the worker sends again.
  virtual void on_memory_fault() = 0;

  channel::ClientHeader* const header;
  channel::Doorbell* const doorbell;
  PollerWaker pollers;
  const Fd wake = open_eventfd();  // The client writes it when the doorbell's `worker` says so.

 protected:
  WorkSource(channel::ClientHeader& shared, uint32_t worker)
      : header(&shared), doorbell(&shared.doorbell(worker)), pollers(shared.pollers) {}
  ~WorkSource() = default;

 private:
  friend class WatchList;

  enum class State : uint8_t {
    kUnused,  // It has no queue on this worker, so its doorbell means nothing.
    kWatched,
    kParked,
  };

  State state_ = State::kUnused;
  bool active_ = false;  // It has rung, or had a completion, since the last review.
};

/// A worker's sources. A pass touches only the watched ones, so its cost does not depend on how
/// many others there are.
///
/// A source that has been idle for a whole interval between two reviews is parked. Its client then
/// writes to its eventfd after each post, and the worker asks the kernel which eventfds have been
/// written. Clients share no memory and no descriptor, so none can hide another's post.
class WatchList {
 public:
  /// Parking stops at this many watched sources: polling them is cheaper than a system call.
  static constexpr size_t kFew = 8;

  /// The longest that a worker which is awake goes without asking about parked sources.
  static constexpr Nanos kParkedInterval = 20us;

  /// The worker sleeps on `sleep_poller`, which is given every source's eventfd.
  WatchList(Poller& sleep_poller, const OwnerThread& thread)
      : thread_(thread), sleep_poller_(sleep_poller) {}

  /// A source begins unused, and must be unused again when it is removed.
  void add(WorkSource& source);
  void remove(WorkSource& source);

  /// The source has a new queue or a completion.
  void watch(WorkSource& source) {
    source.active_ = true;
    if (source.state_ != WorkSource::State::kWatched) start_watching(source);
  }

  /// The source's last queue has gone.
  void set_unused(WorkSource& source);

  /// Takes what watched sources have posted, and what parked ones had posted kParkedInterval ago.
  /// Returns whether there was anything.
  bool take_work(Nanos now);

  /// Takes all that was posted before the call. Makes a system call if any source is parked.
  void take_all_work(Nanos now);

  /// Watches the parked sources whose eventfds are among `events`, such as those that end a sleep.
  void unpark(std::span<const epoll_event> events, Nanos now);

  /// Returns whether any program was due a wake-up.
  bool wake_pollers();

  /// Wakes every program that has a completion. False when a doorbell has been rung after all.
  bool prepare_to_sleep();

  /// Tells the watched sources whether they must wake the worker. The caller fences afterwards.
  void set_asleep(bool asleep);

  /// Shows the watched sources that the worker is alive, and parks those that have been idle.
  void review();

  void on_memory_fault();

  size_t watched() const { return watched_.size(); }

 private:
  void start_watching(WorkSource& source);
  bool try_to_park(WorkSource& source);
  void unpark_signalled(Nanos now);
  bool take_watched_work();

  const OwnerThread& thread_;
  Poller& sleep_poller_;

  // The same eventfds again. Asking `sleep_poller_` would use up the ports' events, and the worker
  // could then sleep through a packet.
  Poller signals_;

  absl::flat_hash_map<int, WorkSource*> sources_;  // By the descriptor of `wake`.
  std::vector<WorkSource*> watched_;
  size_t parked_ = 0;
  Nanos ask_at_{};  // When `take_work` next asks about the parked sources.
  channel::Doorbell::Worker shown_ = channel::Doorbell::Worker::kAwake;  // In the doorbells.
};

}  // namespace braid::device
