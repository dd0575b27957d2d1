#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "apps/braidd/listener.h"
#include "apps/braidd/session.h"
#include "drivers/os/poller.h"
#include "drivers/os/signals.h"

namespace braid::daemon {

/// The control thread's loop. It never waits for a client.
class Server {
 public:
  static constexpr size_t kMaxSessions = 4096;

  Server(std::deque<Listener>& listeners, Node& node) : listeners_(listeners), node_(node) {}

  /// Returns at SIGTERM or SIGINT, when the process `owner` ends, or when it has retired.
  void run(const StopSignals& signals, const Fd& owner);

 private:
  /// False when `fd` is no device's QP 1.
  bool receive_management(int fd);
  void admit(Listener& listener);
  void reload();
  void keep_watch();
  void dismiss(Session& session);
  void report_link_changes();

  std::deque<Listener>& listeners_;
  Node& node_;
  Poller poller_;
  std::map<int, std::unique_ptr<Session>> sessions_;  // By socket.
  std::map<int, Session*> processes_;
  std::map<const device::Device*, std::vector<braid_plane_info>> planes_;  // As last reported.
};

}  // namespace braid::daemon
