#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "drivers/channel/cm_protocol.h"
#include "drivers/common/account.h"
#include "drivers/os/bare/fd.h"

namespace braid::cm {

using Owner = const void*;  // A connection to the daemon.

/// The events of an rdma_event_channel. They stay here until they are taken, so that they can
/// follow an id that migrates and vanish with one that is destroyed. The program's socket holds one
/// byte while there are events. No operation on one id visits the events of other ids.
class EventChannel {
 public:
  /// Sets `reader` to the program's end of the socket.
  EventChannel(Owner own_owner, std::shared_ptr<device::Account> account, Fd& reader);

  void push(const channel::CmReport& event);

  /// The oldest event. Its handle is zero if there is none.
  channel::CmReport take();

  /// Removes the events of an id, and the connect requests that came to the id, oldest first.
  std::vector<channel::CmReport> extract(uint32_t id);

  const Owner owner;
  std::set<uint32_t> ids;  // Whose events come here.

 private:
  channel::CmReport remove(uint64_t number);

  const device::Charge charge_;
  Fd writer_;
  bool token_out_ = false;  // The socket holds a byte.
  uint64_t next_number_ = 0;
  std::map<uint64_t, channel::CmReport> events_;   // By number, which is their order.
  std::set<std::pair<uint32_t, uint64_t>> by_id_;  // Each under its id, and its listener if any.
};

}  // namespace braid::cm
