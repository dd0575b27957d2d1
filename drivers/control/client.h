#pragma once

#include "drivers/control/client_mrs.h"
#include "drivers/control/client_queues.h"

namespace braid::device {

/// One open device. It hands each request to the part that owns what the request names, and
/// everything that was made on the device ends with it.
class Client {
 public:
  Client(Device& device, Identity identity);
  ~Client();

  /// The reply to OpenDevice. Called once.
  Answer welcome(uint32_t device_index);

  /// Throws a Refusal, or a std::system_error when the daemon lacks a resource.
  Answer serve(const channel::Message& request);

  /// See channel::RaiseCqEvent. An unknown handle is ignored.
  void raise_cq_event(uint32_t handle);
  void raise(ibv_event_type type) const { events_.raise({type, 0}); }

  Device& device() const { return device_; }
  const Identity& identity() const { return identity_; }
  const ClientWorkers& workers() const { return workers_; }
  const ClientMrs& mrs() const { return mrs_; }
  const HandleTable<WorkQueue>& qps() const { return queues_.qps(); }

 private:
  /// Serves a request for an SRQ or a QP on that queue's worker.
  Answer serve_on_worker(auto& queue, const channel::Message& request);

  const OwnerThread thread_;
  Device& device_;
  const Identity identity_;
  AsyncEvents events_{device_.event_flusher(), identity_.account};
  ClientWorkers workers_;
  HandleTable<Pd> pds_{"protection domains", channel::kMaxPds, identity_.account};
  ClientMrs mrs_{workers_, pds_, identity_.account};
  ClientQueues queues_{device_, workers_, pds_, events_, identity_.account};
};

}  // namespace braid::device
