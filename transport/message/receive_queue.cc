#include "transport/message/receive_queue.h"
#include "transport/message/tag.h"

namespace braid {

Receive& acquire_receive(Pool<Receive>& pool, const ReceiveRequest& request) {
  Receive& receive = *pool.acquire();
  receive.completion.id = request.id;
  receive.completion_fenced = request.completion_fenced;
  receive.sges.assign(request.sges);
  return receive;
}

SharedReceiveQueue::~SharedReceiveQueue() {
  while (!receives_.empty()) pool_.release(receives_.pop_front());
}

Receive& SharedReceiveQueue::take() {
  Receive& receive = *receives_.pop_front();
  if (receives_.size() < limit) {
    limit = 0;
    listener_.on_limit_reached();
  }
  return receive;
}

void SharedReceiveQueue::put_back(Receive& receive) {
  receive.completion = {.id = receive.completion.id};
  receive.matched = receive.done = false;
  add(receive);
}

void SharedReceiveQueue::add(Receive& receive) {
  receives_.push_back(&receive);
  if (!wanted_) return;
  if (Tag* tag = starved_.pop_front()) tag->unsettle();
  wanted_ = !starved_.empty();
  if (!wanted_) listener_.on_receive_wanted(false);
}

void SharedReceiveQueue::wait(Link<Tag>& tag) {
  starved_.enlist(tag);
  if (!std::exchange(wanted_, true)) listener_.on_receive_wanted(true);
}

ReceiveQueue::~ReceiveQueue() {
  while (!receives_.empty()) {
    Receive* receive = receives_.pop_front();
    if (receive == nullptr) continue;
    shared_ != nullptr ? shared_->put_back(*receive) : pool_.release(receive);
  }
}

void ReceiveQueue::start_at(uint16_t csn) {
  first_csn_ = csn;
  for (size_t i = 0; i < receives_.size(); ++i) receives_[i]->csn = csn++;
}

void ReceiveQueue::append(Receive& receive) {
  receive.csn = next_csn();
  receives_.push_back(&receive);
}

Receive* ReceiveQueue::claim(uint16_t csn, int most) {
  if (shared_ != nullptr) {
    int missing = ahead(csn, next_csn()) + 1;
    if (missing > std::min(most, static_cast<int>(shared_->size()))) return nullptr;
    for (; missing > 0; --missing) append(shared_->take());
  }
  return find(csn);
}

Receive* ReceiveQueue::find(uint16_t csn) const {
  const uint16_t index = csn - first_csn_;
  return index < receives_.size() ? receives_[index] : nullptr;
}

void ReceiveQueue::finish(Receive& receive) {
  receive.done = true;
  if (unordered_ && !receive.completion_fenced) {
    report(receives_[static_cast<uint16_t>(receive.csn - first_csn_)]);
  }
  while (!receives_.empty() && (receives_.front() == nullptr || receives_.front()->done)) {
    if (receives_.front() != nullptr) report(receives_.front());
    receives_.pop_front();
    ++first_csn_;
  }
}

void ReceiveQueue::flush(const Receive* failed, Status status) {
  for (; !receives_.empty(); receives_.pop_front(), ++first_csn_) {
    Receive*& receive = receives_.front();
    if (receive == nullptr) continue;
    if (shared_ != nullptr && !receive->matched) {
      shared_->put_back(*receive);
      continue;
    }
    receive->completion.status = receive == failed ? status : Status::kFlushed;
    receive->completion.fully_executed |= receive->done;
    report(receive);
  }
}

void ReceiveQueue::report(Receive*& receive) {
  listener_.on_receive_completion(receive->completion);
  pool_.release(std::exchange(receive, nullptr));
}

}  // namespace braid
