#include "transport/message/shared_receive_queue.h"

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

}  // namespace braid
