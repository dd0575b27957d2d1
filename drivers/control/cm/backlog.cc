#include "drivers/control/cm/backlog.h"

#include <algorithm>

namespace braid::cm {
namespace {

constexpr device::Amounts kCostOfWaiting{.memory_bytes = 512};

}  // namespace

Backlog::Backlog(uint32_t size, std::shared_ptr<device::Account> account)
    : room_(size == 0 ? kMaxInChannel : std::min(size, kMaxInChannel)),
      account_(std::move(account)) {}

Backlog::Arrival Backlog::add(const Request& request, Nanos now) {
  if (const auto known = waiting_.find(request.requester()); known != waiting_.end()) {
    known->second.expires_at = now + kLongestSilence;
    return Arrival::kRepeated;
  }
  drop_expired(now);
  device::Charge charge(account_);
  if (waiting_.size() >= kMaxWaiting || !charge.try_add(kCostOfWaiting)) return Arrival::kNoRoom;
  waiting_.emplace(request.requester(), Waiting{request, now + kLongestSilence, std::move(charge)});
  order_.push_back(request.requester());
  return Arrival::kNew;
}

void Backlog::withdraw(const Requester& requester) {
  if (const auto known = waiting_.find(requester); known != waiting_.end()) {
    known->second.expires_at = 0ns;
  }
}

std::optional<Backlog::Request> Backlog::next(Nanos now) {
  drop_expired(now);
  return room_ == 0 || order_.empty() ? std::nullopt : std::optional(pop());
}

// Looks only at the front. An expired request further back is dropped when it gets there.
void Backlog::drop_expired(Nanos now) {
  while (!order_.empty() && waiting_.at(order_.front()).expires_at <= now) pop();
}

Backlog::Request Backlog::pop() {
  const Request oldest = waiting_.extract(order_.front()).mapped().request;
  order_.pop_front();
  return oldest;
}

}  // namespace braid::cm
