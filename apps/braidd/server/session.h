#pragma once

#include <atomic>
#include <memory>

#include "apps/braidd/admin/commands.h"
#include "apps/braidd/node/node.h"
#include "drivers/os/background_tasks.h"

namespace braid::daemon {

/// One connection to the daemon's socket: a shim or a `braid` command.
class Session {
 public:
  /// `for_jobs` is Listener::for_jobs. A caller over a limit is sent the Refusal, which is thrown.
  Session(Fd socket, Node& node, const std::optional<DeviceSet>& for_jobs);
  ~Session() { end(); }

  int socket() const { return socket_.get(); }
  uid_t user() const { return caller_.uid; }

  /// Readable once the process has ended, even if a child of it still holds the socket. It is -1
  /// for a process outside our PID namespace.
  int process() const { return process_.get(); }

  /// Answers one request. False when the session is over. A reply that waits for long page work is
  /// sent later, by another thread.
  bool serve();

  /// The program has ended or called exec, and may have left the socket to a child.
  bool is_abandoned() const { return client_ != nullptr && client_->workers().is_program_gone(); }

  /// Frees what the connection has made, and takes no more requests.
  void end();

  /// Whether an ended session must be kept: its MRs are still being unmapped, or a reply is unread.
  /// Descriptors in an unread reply count against the daemon's limit while the client stays open.
  bool lingers() const { return background_.is_busy() || has_unread_reply(); }

 private:
  bool has_unread_reply() const;
  bool finish(device::Answer reply);
  device::Answer answer(const channel::Message& request);
  device::Answer greet(const channel::Hello& hello);
  void keep_only(std::string_view names);
  std::vector<device::Device*> offered() const;
  device::Answer open_device(const channel::OpenDevice& open);
  device::Answer close_device();

  Fd socket_;
  Node& node_;
  const Caller caller_;
  const device::Charge charge_;
  device::Identity identity_;
  Fd process_;
  DeviceSet devices_;  // The caller's devices, narrowed to those that its Hello names.
  bool greeted_ = false;
  std::unique_ptr<device::Client> client_;
  Commands commands_;
  std::atomic<bool> owes_reply_ = false;  // A background task has yet to send the last reply.
  BackgroundTasks background_;            // Last, since its tasks use the members above.
};

}  // namespace braid::daemon
