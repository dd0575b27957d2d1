#include "drivers/worker/watch_list.h"

#include <algorithm>

namespace braid::device {

using channel::Doorbell;

// Nothing reads the eventfds, because a client could make a read block. So they are edge-triggered.
void WatchList::add(WorkSource& source) {
  sleep_poller_.add(source.wake.get(), EPOLLIN | EPOLLET);
  signals_.add(source.wake.get(), EPOLLIN | EPOLLET);
  sources_[source.wake.get()] = &source;
}

void WatchList::remove(WorkSource& source) {
  assert(source.state_ == WorkSource::State::kUnused);
  sleep_poller_.remove(source.wake.get());
  signals_.remove(source.wake.get());
  sources_.erase(source.wake.get());
}

void WatchList::start_watching(WorkSource& source) {
  assert(thread_.is_current());
  watched_.push_back(&source);
  if (source.state_ == WorkSource::State::kParked) --parked_;
  source.state_ = WorkSource::State::kWatched;
  source.doorbell->worker.store(shown_);
}

void WatchList::set_unused(WorkSource& source) {
  assert(thread_.is_current());
  source.pollers.wake_if_any();
  std::erase(watched_, &source);
  if (source.state_ == WorkSource::State::kParked) --parked_;
  source.state_ = WorkSource::State::kUnused;
}

bool WatchList::take_work(Nanos now) {
  if (now >= ask_at_) unpark_signalled(now);
  return take_watched_work();
}

void WatchList::take_all_work(Nanos now) {
  unpark_signalled(now);
  take_watched_work();
}

// Taking a source's work can complete only that source's requests, so `watched_` does not change.
bool WatchList::take_watched_work() {
  assert(thread_.is_current());
  bool any = false;
  for (WorkSource* source : watched_) {
    if (!source->doorbell->rung()) continue;
    source->active_ = any = true;
    source->take_work();
  }
  return any;
}

// The kernel reports eventfds in the order in which they were written, and each once until it is
// written again. So all that were written before this call are among the first `sources_.size()`,
// and a client that writes without end can neither push another's out nor keep the worker here.
void WatchList::unpark_signalled(Nanos now) {
  if (parked_ == 0) return;
  for (size_t seen = 0; seen < sources_.size(); seen += Poller::kMaxEvents) {
    const std::span<const epoll_event> events = signals_.wait(0ns);
    unpark(events, now);
    if (events.size() < Poller::kMaxEvents) return;
  }
}

void WatchList::unpark(std::span<const epoll_event> events, Nanos now) {
  if (parked_ == 0) return;
  ask_at_ = now + kParkedInterval;
  for (const epoll_event& event : events) {
    const auto found = sources_.find(int{event.data.fd});
    if (found == sources_.end() || found->second->state_ != WorkSource::State::kParked) continue;
    watch(*found->second);
  }
}

bool WatchList::wake_pollers() {
  bool any = false;
  for (WorkSource* source : watched_) any |= source->pollers.wake_if_due();
  return any;
}

bool WatchList::prepare_to_sleep() {
  for (WorkSource* source : watched_) source->pollers.wake_if_any();
  return std::ranges::none_of(watched_, [](WorkSource* each) { return each->doorbell->rung(); });
}

void WatchList::set_asleep(bool asleep) {
  shown_ = asleep ? Doorbell::Worker::kAsleep : Doorbell::Worker::kAwake;
  for (WorkSource* source : watched_) {
    source->doorbell->worker.store(shown_, std::memory_order_relaxed);
  }
}

// An eventfd write from before a source was parked may unpark it once, for one more interval.
void WatchList::review() {
  size_t left = watched_.size();
  std::erase_if(watched_, [&](WorkSource* source) {
    source->header->heartbeat.fetch_add(1, std::memory_order_relaxed);
    const bool parks =
        !std::exchange(source->active_, false) && left > kFew && try_to_park(*source);
    if (parks) --left;
    return parks;
  });
}

// The client rings and then reads `worker`; this writes `worker` and then looks for a ring. So a
// post is either seen here or signalled.
bool WatchList::try_to_park(WorkSource& source) {
  source.doorbell->worker.store(Doorbell::Worker::kNotWatching);
  if (source.doorbell->rung()) {
    source.doorbell->worker.store(shown_);
    return false;
  }
  source.pollers.wake_if_any();
  source.state_ = WorkSource::State::kParked;
  ++parked_;
  return true;
}

void WatchList::on_memory_fault() {
  for (const auto& [fd, source] : sources_) source->on_memory_fault();
}

}  // namespace braid::device
