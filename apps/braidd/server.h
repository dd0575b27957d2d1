#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <vector>

#include "apps/braidd/listener.h"
#include "apps/braidd/session.h"
#include "drivers/os/poller.h"

namespace braid::daemon {

/// The control thread's loop. It never waits for a client.
class Server {
 public:
  static constexpr size_t kMaxSessions = 4096;

  Server(Listener& listener, Node& node) : listener_(listener), node_(node) {}

  /// Returns when one of the descriptors becomes readable.
  void run_until(const std::vector<int>& stop);

 private:
  /// False when `fd` is no device's QP 1.
  bool receive_management(int fd);
  void admit();
  void dismiss(Session& session);
  void report_link_changes();

  Listener& listener_;
  Node& node_;
  Poller poller_;
  std::map<int, std::unique_ptr<Session>> sessions_;  // By socket.
  std::map<int, Session*> processes_;
  std::map<const device::Device*, std::vector<braid_plane_info>> planes_;  // As last reported.
};

}  // namespace braid::daemon
