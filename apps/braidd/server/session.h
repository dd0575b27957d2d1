#pragma once

#include <atomic>
#include <memory>

#include "apps/braidd/admin/commands.h"
#include "apps/braidd/node.h"
#include "drivers/os/background_tasks.h"

namespace braid::daemon {

/// One connection to the daemon's socket: a shim or a `braid` command.
class Session {
 public:
  /// `for_jobs` is that of the listener. A caller who is over a limit is told so, and the Refusal
  /// is thrown.
  Session(Fd socket, Node& node, const std::optional<DeviceSet>& for_jobs);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  int socket() const { return socket_.get(); }
  uid_t user() const { return caller_.uid; }

  /// Readable once the process has ended, even if a child of it still holds the socket. It is -1
  /// for a process outside our PID namespace.
  int process() const { return process_.get(); }

  /// Answers one request. False when the session is over. A reply that waits for long page work is
  /// sent later, by another thread.
  bool serve();

  /// Its program has ended or become another, and may have left the socket to a child.
  bool is_abandoned() const { return client_ != nullptr && client_->is_gone(); }

  /// Frees what the connection has made, and takes no more requests.
  void end();

  /// Whether a session that has ended must still be kept. Its regions may be being unmapped. Or it
  /// has a reply unread, whose descriptors count against the daemon's limit until they are read or
  /// the client closes its socket.
  bool lingers() const { return background_.is_busy() || has_unread_reply(); }

 private:
  bool has_unread_reply() const;
  bool finish(device::Answer reply);
  device::Answer answer(channel::Message& request);
  device::Answer greet(const channel::Hello& hello);
  void keep_only(std::string_view names);
  std::vector<device::Device*> offered() const;
  device::Answer open_device(channel::Message& request);
  device::Answer close_device();

  Fd socket_;
  Node& node_;
  const Caller caller_;
  const device::Charge charge_;
  device::Identity identity_;
  Fd process_;
  DeviceSet devices_;  // Those of the caller's that it has asked for.
  bool greeted_ = false;
  std::unique_ptr<device::Client> client_;
  Commands commands_;
  std::atomic<bool> owes_reply_ = false;  // A background task has yet to send the last reply.
  BackgroundTasks background_;            // Last, since its tasks use the members above.
};

}  // namespace braid::daemon
