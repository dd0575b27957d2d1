#pragma once

#include <sys/types.h>

#include <deque>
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

  /// Returns at SIGTERM or SIGINT, when the process `owner` ends, or when it has retired.
  void run(const StopSignals& signals, const Fd& owner);

 private:
  struct Seat {
    std::unique_ptr<Session> session;
    bool queued = false;
    bool abandoned = false;  // It is dismissed when its turn comes.
  };

  void on_readable(int fd);

  /// False when `fd` is no device's.
  bool serve_device(int fd);
  void admit(Listener& listener);
  void seat(Fd socket, const Listener& listener);
  void enqueue(Seat& seat);
  void serve_each_user();
  void reload();
  void keep_watch();
  void review_sessions();
  void dismiss(Seat& seat);
  void report_link_changes();

  std::deque<Listener>& listeners_;
  Node& node_;
  Poller poller_;
  Interruptions interruptions_;
  std::map<int, Seat> seats_;  // By socket.
  std::map<int, Seat*> processes_;
  std::map<uid_t, std::deque<Seat*>> queues_;       // None is empty.
  std::vector<std::unique_ptr<Session>> departed_;  // Ended, but see Session::lingers.
  uint64_t turned_away_ = 0;                        // Since the last line in the log,
  std::string last_reason_;                         // and why.
  std::map<const device::Device*, std::vector<braid_plane_info>> planes_;  // As last reported.
};

}  // namespace braid::daemon
