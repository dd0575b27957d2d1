// The rdma_cm shim. The daemon keeps ports and runs the handshake; this side moves the QPs.
#pragma once

#include <rdma/rdma_cma.h>

#include <optional>

#include "drivers/channel/cm_protocol.h"
#include "drivers/shim/common/daemon.h"
#include "drivers/shim/common/support.h"

namespace braid::shim::cm {

using channel::CmCall;
using channel::CmOffer;
using channel::CmReport;
using Verb = CmCall::Verb;

struct Process;

struct Channel {
  static Channel& of(rdma_event_channel* channel) { return *reinterpret_cast<Channel*>(channel); }

  rdma_event_channel cm{};
  Process* process = nullptr;
  uint32_t handle = 0;
  Fd pipe;
};

/// Open for the life of the process, and shared by its ids.
struct Device {
  ibv_context* context;
  ibv_pd* default_pd;  // Null until an id needs it.
  ibv_gid gid;
};

struct Id {
  static Id& of(rdma_cm_id* id) { return *reinterpret_cast<Id*>(id); }

  bool is_datagram() const { return cm.qp_type == IBV_QPT_UD; }

  /// Sends the request for this id, and adopts the addresses in the reply. Returns an errno.
  int call(CmCall request);

  /// Copies the report's addresses into the id, and finds its device. Needs Process::mutex.
  int adopt(const CmReport& report);

  /// In blocking mode, waits for the event that ends an operation, and returns its errno.
  int complete();

  rdma_cm_id cm{};
  Process* process = nullptr;
  uint32_t handle = 0;
  Device* device = nullptr;
  bool is_blocking = false;     // It has a channel of its own.
  bool has_peer_offer = false;  // `theirs` is filled in.
  bool is_passive = false;
  CmOffer ours{};
  CmOffer theirs{};
  ibv_sa_path_rec path{};
  std::optional<ibv_qp_init_attr> endpoint_qp;  // For the ids that rdma_get_request makes.

  // Under Process::mutex.
  Id* next = nullptr;
  uint32_t events_out = 0;   // Given to the program and not acknowledged.
  bool was_removed = false;  // It has had its RDMA_CM_EVENT_DEVICE_REMOVAL.
};

/// The library's state for one process and one daemon. It is never freed.
struct Process {
  /// For new channels and ids. Null, with errno set, when there is no daemon.
  static Process* get();

  /// Each needs `mutex`.
  Id* find(uint32_t handle) const;
  void add(Id& id);
  void remove(const Id& id);
  Device* device_with(const IpAddress& address);

  static constexpr size_t kMaxDevices = 32;
  static constexpr size_t kBuckets = 4096;

  Process* earlier = nullptr;  // So that a leak checker can see that it is kept on purpose.
  Daemon daemon;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;
  std::array<Device, kMaxDevices> devices;
  size_t device_count = 0;
  std::array<Id*, kBuckets> ids;
};

/// `refuse`, for a call that finds that its daemon has stopped. It returns ENODEV.
int refuse_without_daemon();

/// The same for a call that needs the id's device before it has one. It returns EINVAL.
int refuse_without_device(const char* call);

/// The same for a call in the child of a fork. It returns EBADF.
int refuse_inherited();

/// An id as rdma_create_id makes it, but for its handle and its channel. Null without memory.
Owned<Id> make_id(Process& process, rdma_port_space port_space, ibv_qp_type qp_type, void* context);

// Each returns an errno, and does nothing to an id that has no QP.
int move_qp(Id& id, ibv_qp_state state);

/// From INIT to RTS.
int ready_qp(Id& id);

/// The active end has the peer's reply: readies its QP and tells the peer. Returns an errno.
int finish_connecting(Id& id);

}  // namespace braid::shim::cm
