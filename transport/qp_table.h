#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "transport/qp/queue_pair.h"

namespace braid {

/// An engine's RC QPs by number, with those that linger after they have been destroyed.
class QpTable {
 public:
  explicit QpTable(EngineContext& context) : context_(context) {}

  /// Null when the number is taken.
  QueuePair* create(uint32_t number, uint64_t pd, BatchQueue& batches) {
    const auto [entry, added] = qps_.try_emplace(number);
    if (!added) return nullptr;
    entry->second = std::make_unique<QueuePair>(number, pd, batches, context_);
    return entry->second.get();
  }

  /// The QP's tags go at once. If it has received anything, the rest stays for
  /// EngineSettings::linger.
  void destroy(QueuePair& qp) {
    qp.leave_client();
    if (qp.receiver() == nullptr || !qp.receiver()->has_received()) {
      erase(qp.number());
      return;
    }
    lingering_.push_back({context_.now + context_.settings.linger, qp.number()});
    context_.timers.arm_by(linger_timer_, lingering_.front().until);
  }

  QueuePair* find(uint32_t number) const {
    if (recent_ != nullptr && recent_->number() == number) return recent_;
    const auto entry = qps_.find(number);
    return recent_ = entry != qps_.end() ? entry->second.get() : nullptr;
  }

  /// In order of number, because the table's own order would make a simulation unrepeatable.
  std::vector<QueuePair*> connected() const {
    std::vector<QueuePair*> found;
    for (const auto& [number, qp] : qps_) {
      if (qp->sender() != nullptr) found.push_back(qp.get());
    }
    std::ranges::sort(found, {}, &QueuePair::number);
    return found;
  }

 private:
  struct Lingering {
    Nanos until;
    uint32_t number;
  };

  void erase(uint32_t number) {
    recent_ = nullptr;
    qps_.erase(number);
  }

  void end_lingering() {
    while (!lingering_.empty() && lingering_.front().until <= context_.now) {
      erase(lingering_.pop_front().number);
    }
    if (!lingering_.empty()) context_.timers.arm(linger_timer_, lingering_.front().until);
  }

  EngineContext& context_;
  absl::flat_hash_map<uint32_t, std::unique_ptr<QueuePair>> qps_;
  mutable QueuePair* recent_ = nullptr;  // A burst mostly has runs for one QP.
  Ring<Lingering> lingering_;
  Timer linger_timer_ = Timer::calling<&QpTable::end_lingering>(this);
};

}  // namespace braid
