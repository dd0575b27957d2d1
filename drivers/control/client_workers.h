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
  std::shared_ptr<Account> account = Account::unlimited();
};

/// One client's place on the workers: a ClientView on each, and the doorbells that they poll.
class ClientWorkers {
 public:
  ClientWorkers(Device& device, const Identity& identity, const AsyncEvents& events);

  Fd doorbell_file() const { return duplicate(header_.fd.get()); }

  /// By worker.
  std::deque<ClientView>& views() { return thread_.guard(views_); }

  /// Where a new QP or SRQ goes, unless it must follow another.
  ClientView& least_loaded();

  /// Runs `task` on each worker in turn.
  void on_each(absl::FunctionRef<void(ClientView&)> task) {
    for (ClientView& each : views_) each.worker().call([&] { task(each); });
  }

  /// Fails the copies that wait for the client's copier, and silences its QPs if there are any.
  /// From the workers' next pass on, the client has no batch in flight.
  void abandon_copies();

  /// The bytes that each mover has carried, in both directions.
  struct Traffic {
    uint64_t mapped = 0;
    uint64_t staged = 0;
  };
  Traffic memory_traffic() const;

  /// Whether the program has ended or called exec, whoever may still hold its socket.
  bool is_program_gone() const;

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
