#include "transport/qp_table.h"

#include <algorithm>

namespace braid {

QueuePair* QpTable::create(uint32_t number, uint64_t pd, BatchQueue& batches) {
  const auto [entry, added] = qps_.try_emplace(number);
  if (!added) return nullptr;
  entry->second = std::make_unique<QueuePair>(number, pd, batches, context_);
  return entry->second.get();
}

void QpTable::destroy(QueuePair& qp) {
  qp.leave_client();
  if (qp.receiver() == nullptr || !qp.receiver()->has_received()) {
    erase(qp.number());
    return;
  }
  lingering_.push_back({context_.now + context_.settings.linger, qp.number()});
  context_.timers.arm_by(linger_timer_, lingering_.front().until);
}

std::vector<QueuePair*> QpTable::connected() const {
  std::vector<QueuePair*> found;
  for (const auto& [number, qp] : qps_) {
    if (qp->sender() != nullptr) found.push_back(qp.get());
  }
  std::ranges::sort(found, {}, &QueuePair::number);
  return found;
}

void QpTable::erase(uint32_t number) {
  recent_ = nullptr;
  qps_.erase(number);
}

void QpTable::end_lingering() {
  while (!lingering_.empty() && lingering_.front().until <= context_.now) {
    erase(lingering_.pop_front().number);
  }
  if (!lingering_.empty()) context_.timers.arm(linger_timer_, lingering_.front().until);
}

}  // namespace braid
