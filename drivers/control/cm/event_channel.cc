#include "drivers/control/cm/event_channel.h"

#include <sys/socket.h>

#include "drivers/common/event_socket.h"

namespace braid::cm {

using channel::CmReport;

EventChannel::EventChannel(Owner own_owner, std::shared_ptr<device::Account> account, Fd& reader)
    : owner(own_owner),
      charge_(std::move(account), {.descriptors = 1}),
      writer_(device::one_way_socket(reader)) {}

void EventChannel::push(const CmReport& event) {
  const uint64_t number = next_number_++;
  events_.emplace(number, event);
  by_id_.emplace(event.handle, number);
  if (event.listener != 0) by_id_.emplace(event.listener, number);
  if (!token_out_) token_out_ = send(writer_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

CmReport EventChannel::take() {
  CmReport event = events_.empty() ? CmReport{} : remove(events_.begin()->first);
  if (events_.empty()) event.take_token = std::exchange(token_out_, false) ? 1 : 0;
  return event;
}

std::vector<CmReport> EventChannel::extract(uint32_t id) {
  std::vector<CmReport> extracted;
  for (;;) {
    const auto oldest = by_id_.lower_bound({id, 0});
    if (oldest == by_id_.end() || oldest->first != id) return extracted;
    extracted.push_back(remove(oldest->second));
  }
}

CmReport EventChannel::remove(uint64_t number) {
  const CmReport event = events_.extract(number).mapped();
  by_id_.erase({event.handle, number});
  by_id_.erase({event.listener, number});
  return event;
}

}  // namespace braid::cm
