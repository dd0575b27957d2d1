#include "transport/message/receive_queue.h"

namespace braid {

ReceiveQueue::~ReceiveQueue() {
  while (!receives_.empty()) {
    if (Receive* receive = receives_.pop_front()) pool_.release(receive);
  }
}

void ReceiveQueue::start_at(uint16_t csn) {
  first_csn_ = csn;
  for (size_t i = 0; i < receives_.size(); ++i) receives_[i]->csn = csn++;
}

void ReceiveQueue::post(const ReceiveRequest& request) {
  Receive* receive = pool_.acquire();
  receive->completion.id = request.id;
  receive->completion_fenced = request.completion_fenced;
  receive->segments.assign(request.segments);
  receives_.push_back(receive);
  receive->csn = highest_csn();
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

void ReceiveQueue::flush(const Receive* culprit, Status status) {
  for (; !receives_.empty(); receives_.pop_front(), ++first_csn_) {
    Receive*& receive = receives_.front();
    if (receive == nullptr) continue;
    receive->completion.status = receive == culprit ? status : Status::kFlushed;
    receive->completion.fully_executed |= receive->done;
    report(receive);
  }
}

void ReceiveQueue::report(Receive*& receive) {
  listener_.on_receive_completion(receive->completion);
  pool_.release(std::exchange(receive, nullptr));
}

}  // namespace braid
