#pragma once

#include <memory>

#include "apps/braidd/commands.h"
#include "apps/braidd/node.h"

namespace braid::daemon {

/// One connection to the daemon's socket: a shim or a `braid` command.
class Session {
 public:
  /// `for_jobs` is that of the listener.
  Session(Fd socket, Node& node, const std::optional<DeviceSet>& for_jobs);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  int socket() const { return socket_.get(); }

  /// Readable once the process has ended, even if a child of it still holds the socket. It is -1
  /// for a process outside our PID namespace.
  int process() const { return process_.get(); }

  /// Answers one request. False when the session is over.
  bool serve();

 private:
  device::Answer answer(channel::Message& request);
  device::Answer greet(const channel::Hello& hello);
  void keep_only(std::string_view names);
  std::vector<device::Device*> offered() const;
  device::Answer open_device(channel::Message& request);
  void close_device();

  Fd socket_;
  Node& node_;
  device::Identity identity_;
  Fd process_;
  DeviceSet devices_;  // Those that it may see and open.
  bool greeted_ = false;
  std::unique_ptr<device::Client> client_;
  Commands commands_;
};

}  // namespace braid::daemon
