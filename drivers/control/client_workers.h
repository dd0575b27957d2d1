#pragma once

#include <deque>
#include <string>

#include "drivers/control/device.h"
#include "drivers/os/system.h"
#include "drivers/worker/client_view.h"

namespace braid::device {

/// The process at the other end of a connection, as the kernel names it.
struct Identity {
  pid_t pid = 0;  // Zero when the process is outside our PID namespace.
  uid_t uid = 0;
  std::string program;
  bool trusted = false;  // The daemon may use ptrace rights on it, even if it is another user's.
  uint64_t anchor = 0;   // Where the process was told to put its channel::Anchor.
  std::shared_ptr<Account> account = Account::unlimited();
};

/// One client's place on the workers: a ClientView on each, and the doorbells that they poll.
class ClientWorkers {
 public:
  /// Throws a Refusal unless the workers can read the process's memory at `readable_address`.
  ClientWorkers(Device& device, const Identity& identity, const AsyncEvents& events,
                uint64_t readable_address, Fd memory_file);

  Fd take_doorbell_file() { return std::move(header_.fd); }

  /// By worker.
  std::deque<ClientView>& views() { return thread_.guard(views_); }

  /// Where a new QP or SRQ goes, unless it must follow another.
  ClientView& least_loaded();

  /// Runs `task` on each worker in turn.
  void on_each(absl::FunctionRef<void(ClientView&)> task) {
    for (ClientView& each : views_) each.worker().call([&] { task(each); });
  }

  struct Traffic : SyscallMover::Traffic {
    uint64_t mapped = 0;
    bool by_file = false;  // Some worker's route is the memory file.
  };
  Traffic memory_traffic() const;

  /// Whether the program has ended or called exec, whoever may still hold its socket.
  bool is_program_gone() const { return views_.front().movers().syscalls.is_found_gone(); }

 private:
  const OwnerThread thread_;
  const Charge charge_;
  SharedMemory header_;  // A channel::ClientHeader.
  std::deque<ClientView> views_;
};

/// Runs `task` for each of `items` through a Worker's or a ClientView's `call`, a few hundred items
/// at a time. The worker serves other clients in between.
void call_for_each(auto& caller, auto&& items, auto task) {
  constexpr size_t kPerCall = 256;
  for (auto next = items.begin(); next != items.end();) {
    caller.call([&] {
      for (size_t count = 0; count < kPerCall && next != items.end(); ++count) task(*next++);
    });
  }
}

}  // namespace braid::device
