#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "drivers/channel/cm_protocol.h"
#include "drivers/os/bare/fd.h"

namespace braid::cm {

/// The events of an rdma_event_channel. They stay here until they are taken, so that they can
/// follow an id that migrates and vanish with one that is destroyed. The pipe only says that there
/// are some. No operation looks at the events of other ids.
class EventChannel {
 public:
  explicit EventChannel(Fd pipe) : pipe_(std::move(pipe)) {}

  void push(const channel::CmReport& event);

  /// The oldest event. Its handle is zero if there is none.
  channel::CmReport take();

  /// Removes the events of an id, and the connect requests that came to it, oldest first.
  std::vector<channel::CmReport> extract(uint32_t id);

 private:
  channel::CmReport remove(uint64_t number);

  Fd pipe_;
  bool token_out_ = false;  // The pipe holds a byte.
  uint64_t next_number_ = 0;
  std::map<uint64_t, channel::CmReport> events_;   // By number, which is their order.
  std::set<std::pair<uint32_t, uint64_t>> by_id_;  // Each under its id, and its listener if any.
};

}  // namespace braid::cm
