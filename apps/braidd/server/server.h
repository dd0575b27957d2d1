#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "apps/braidd/server/listener.h"
#include "apps/braidd/server/session.h"
#include "drivers/os/interruptions.h"
#include "drivers/os/poller.h"
#include "drivers/os/signals.h"

namespace braid::daemon {

/// The control thread's loop. It never waits for a client, and users take turns, a request at a
/// time, however many connections each has.
class Server {
 public:
  Server(std::deque<Listener>& listeners, Node& node) : listeners_(listeners), node_(node) {}

  /// Returns at SIGTERM or SIGINT, when the process `owner` ends, or when the daemon has retired.
  void run(const StopSignals& signals, const Fd& owner);

 private:
  struct Connection {
    std::unique_ptr<Session> session;
    bool queued = false;     // It is in its user's queue.
    bool abandoned = false;  // Its program has gone, so it is closed when its turn comes.
  };

  void watch(int fd, uint32_t events, std::function<void()> handler);
  void receive_mads(size_t device);
  void accept(Listener& listener);
  void add(Fd socket, const Listener& listener);
  void enqueue(Connection& connection);
  void serve_each_user();
  void close(Connection& connection);
  void reload();
  void maintain();
  void review_sessions();
  void report_link_changes();

  std::deque<Listener>& listeners_;
  Node& node_;
  Poller poller_;
  std::map<int, std::function<void()>> handlers_;  // By descriptor.
  Interruptions interruptions_;
  std::map<int, Connection> connections_;            // By socket.
  std::map<uid_t, std::deque<Connection*>> queues_;  // None is empty.
  std::vector<std::unique_ptr<Session>> lingering_;  // See Session::lingers.
  uint64_t refused_ = 0;                             // Connections, since the last line in the log.
  std::string last_refusal_;
  std::map<const device::Device*, std::vector<braid_plane_info>> planes_;  // As last reported.
};

}  // namespace braid::daemon
