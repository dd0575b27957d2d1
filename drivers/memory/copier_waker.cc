#include "drivers/memory/copier_waker.h"

#include <algorithm>

#include "drivers/os/bare/futex.h"

namespace braid {

void CopierWaker::on_posted(uint64_t bytes, bool has_full_run) {
  group_.backlog_ |= has_full_run;
  if (has_full_run) {
    wake();
  } else if (bytes >= kStreamBytes) {
    posted_in_pass_ = true;
    poller_link_.unlink();
    group_.streams_.enlist(stream_link_);
  } else if (wakes_left_ > 0 || !group_.may_wait_) {
    if (wakes_left_ > 0) --wakes_left_;
    wake();
  } else if (!poller_link_.linked()) {
    wake_at_ = group_.now_ + kWaitForPoller;
    group_.left_to_pollers_.push_back(poller_link_);
  }
}

void CopierWaker::on_finished(bool all) {
  if (!poller_link_.linked()) return;
  backoff_ = kLeastBackoff;
  if (all) poller_link_.unlink();
}

void CopierWaker::cancel() {
  stream_link_.unlink();
  poller_link_.unlink();
}

void CopierWaker::wake() {
  cancel();
  group_.woken_ = true;
  if (asleep_->load() != 0 && asleep_->exchange(0) != 0) futex_wake_all(*asleep_);
}

void CopierWaker::give_up_on_poller() {
  wakes_left_ = backoff_;
  backoff_ = std::min(4 * backoff_, kMostBackoff);
  wake();
}

void CopierWaker::Group::end_pass() {
  CopierWaker* next = streams_.front();
  while (CopierWaker* waker = next) {
    next = waker->stream_link_.next();
    if (!std::exchange(waker->posted_in_pass_, false)) waker->wake();
  }
  while (!left_to_pollers_.empty() && left_to_pollers_.front()->wake_at_ <= now_) {
    left_to_pollers_.front()->give_up_on_poller();
  }
}

void CopierWaker::Group::stop_waiting() {
  while (CopierWaker* waker = left_to_pollers_.front()) waker->wake();
}

}  // namespace braid
