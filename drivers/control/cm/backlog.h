#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "drivers/common/account.h"
#include "drivers/control/cm/message.h"
#include "transport/base/time.h"

namespace braid::cm {

/// The host that sent a request, and the number of its id there.
using Requester = std::pair<std::array<uint8_t, 16>, uint32_t>;

/// The requests that have come to one listener and have no id yet.
///
/// As in Linux, the program's backlog limits the requests that are in its event channel. Linux
/// drops the others. Here the others wait in the order of their arrival, so that a burst is served
/// as fast as the program takes it, and not as fast as its senders repeat themselves.
class Backlog {
 public:
  static constexpr uint32_t kMaxInChannel = 1024;
  static constexpr size_t kMaxWaiting = 16384;

  /// A request that has not been repeated for this long expires: its sender has gone.
  static constexpr Nanos kLongestSilence = 10s;

  struct Request {
    Requester requester() const { return {source.bytes, message.sender}; }

    size_t device;
    IpAddress source;
    Message message;
  };

  /// `size` is the argument of rdma_listen. `account` pays for the requests that wait.
  Backlog(uint32_t size, std::shared_ptr<device::Account> account);

  enum class Arrival : uint8_t { kNew, kRepeated, kNoRoom };
  Arrival add(const Request& request, Nanos now);

  /// Expires the request of a sender that has given up.
  void withdraw(const Requester& requester);

  /// Removes the oldest request, if the channel has room for it.
  std::optional<Request> next(Nanos now);

  void on_event_raised() { --room_; }
  void on_event_taken() { ++room_; }

 private:
  struct Waiting {
    Request request;
    Nanos expires_at;
    device::Charge charge;
  };

  void drop_expired(Nanos now);
  Request pop();

  uint32_t room_;  // How many more requests the event channel may hold.
  std::shared_ptr<device::Account> account_;
  std::map<Requester, Waiting> waiting_;
  std::deque<Requester> order_;  // The keys of `waiting_`, oldest first.
};

}  // namespace braid::cm
