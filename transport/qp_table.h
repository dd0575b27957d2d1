#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "transport/qp/queue_pair.h"

namespace braid {

/// An engine's RC QPs by number, with those that linger after they have been destroyed.
class QpTable {
 public:
  explicit QpTable(EngineContext& context) : context_(context) {}

  /// Null when the number is taken.
  QueuePair* create(uint32_t number, uint64_t pd, BatchQueue& batches);

  /// The QP's tags go at once. If it has received anything, the rest stays for
  /// EngineSettings::linger.
  void destroy(QueuePair& qp);

  QueuePair* find(uint32_t number) const {
    if (recent_ != nullptr && recent_->number() == number) return recent_;
    const auto entry = qps_.find(number);
    return recent_ = entry != qps_.end() ? entry->second.get() : nullptr;
  }

  /// In order of number, because the table's own order would make a simulation unrepeatable.
  std::vector<QueuePair*> connected() const;

 private:
  struct Lingering {
    Nanos until;
    uint32_t number;
  };

  void erase(uint32_t number);
  void end_lingering();

  EngineContext& context_;
  absl::flat_hash_map<uint32_t, std::unique_ptr<QueuePair>> qps_;
  mutable QueuePair* recent_ = nullptr;  // A burst mostly has runs for one QP.
  Ring<Lingering> lingering_;
  Timer linger_timer_ = Timer::calling<&QpTable::end_lingering>(this);
};

}  // namespace braid
