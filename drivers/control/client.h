#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <sys/types.h>

#include <cstdint>
#include <string>

#include "drivers/channel/socket.h"
#include "drivers/control/device.h"
#include "drivers/memory/page_work.h"
#include "drivers/memory/process_memory.h"
#include "drivers/os/system.h"
#include "drivers/queues/qp/rc_qp.h"
#include "drivers/queues/ud_queue.h"
#include "drivers/worker/client_view.h"

namespace braid::device {

/// The process at the other end of a connection, as the kernel names it.
struct Identity {
  pid_t pid = 0;  // Zero when it is outside our PID namespace.
  uid_t uid = 0;
  std::string program;
  bool trusted = false;  // The operator lets the daemon reach it by ptrace rights, whoever's it is.
  uint64_t anchor = 0;   // Where it was told to put its channel::Anchor.
  std::shared_ptr<Account> account = Account::unlimited();
};

/// A successful reply.
struct Answer {
  Answer() = default;

  template <class Reply, class... Fds>
  explicit Answer(Reply reply, Fds... descriptors) : fds{std::move(descriptors)...} {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&reply);  // It holds whatever was on our stack.
#endif
    body.assign(bytes_of(reply).begin(), bytes_of(reply).end());
  }

  std::vector<uint8_t> body;
  std::array<Fd, channel::Message::kMaxFds> fds;
  PageWork page_work;  // The reply is sent once this has run.
};

/// One open device and everything made on it, all of which ends with it. The control thread calls
/// it, and goes through a worker for whatever that worker reads.
class Client {
 public:
  Client(Device& device, Identity identity, uint64_t readable_address, Fd memory_file);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  /// The reply to OpenDevice. Called once.
  Answer welcome(uint32_t device_index);

  /// Throws a Refusal, or a std::system_error when the daemon lacks a resource.
  Answer serve(const channel::Message& request);

  /// See channel::RaiseCqEvent. An unknown handle is ignored.
  void raise_cq_event(uint32_t handle);

  /// The unmapping of every mapped region, to be run once this Client has been destroyed.
  PageWork final_page_work() const;

  Device& device() const { return device_; }
  const Identity& identity() const { return identity_; }
  ProcessMemory::Route memory_route() const;
  ProcessMemory::Traffic memory_traffic() const;

  /// The program has ended or become another, whoever may still hold its socket.
  bool is_gone() const { return views_.front().memory().is_found_gone(); }

  size_t mr_count() const { return mrs_.size(); }
  size_t mapped_mr_count() const { return mapped_mrs_; }
  const HandleTable<WorkQueue>& queues() const { return queues_; }
  void raise(ibv_event_type type) const { events_.raise({type, 0}); }

 private:
  struct Registration {
    struct ReduceKey {
      Reduction reduction;
      uint32_t key;
    };

    Registration(Pd& own_pd, const Mr& own_mr, Charge own_charge,
                 std::shared_ptr<MappedFile> mapped)
        : pd(own_pd), mr(own_mr), charge(std::move(own_charge)), file(std::move(mapped)) {}

    /// Takes `key`, which is its own, and its reduce keys out of an engine's table.
    void leave(MrTable& table, uint32_t key) const;

    Ref<Pd> pd;
    Mr mr;
    std::vector<ReduceKey> reduce_keys;
    Charge charge;
    std::shared_ptr<MappedFile> file;  // Null for memory that is reached by system calls.
  };

  void on_each_worker(absl::FunctionRef<void(ClientView&)> task);
  void end_queues(ClientView& view);
  void end_mrs();
  ClientView& least_loaded();
  ClientView& home_for(const RcQp* tagged, const Srq* srq);

  Answer add_mr(const channel::Register& request, const Fd& backing_file);
  std::shared_ptr<MappedFile> map_mr(const channel::Register& request, const Fd& backing_file);
  Answer add_reduce_key(const channel::AddReduceKey& request);
  uint32_t add_under_new_key(const Mr& mr);
  Answer remove_mr(uint32_t key, const Mr* successor = nullptr);
  Answer create_channel();
  Answer create_cq(const channel::CreateCq& request);
  void swap_cq_rings(const channel::SwapCqRings& request);
  Answer create_address(const channel::CreateAddress& request);
  void destroy_address(uint32_t handle);
  Answer create_srq(const channel::CreateSrq& request);
  Answer serve_srq(const channel::Message& request);
  void destroy_srq(uint32_t handle);
  Answer create_qp(const channel::CreateQp& request);
  Answer serve_qp(const channel::Message& request);
  void destroy_qp(uint32_t handle);

  /// Null unless the request adds a tag.
  std::shared_ptr<RcQp> qp_to_tag(const channel::CreateQp& request) const;

  // On the object's worker. The caller frees the pages, which is slow, off that thread.
  RingMemory dismantle(WorkQueue& queue);
  RingMemory dismantle(Srq& srq);

  Device& device_;
  const Identity identity_;
  const Charge charge_;
  SharedMemory header_;
  RingArena arena_{identity_.account};
  AsyncEvents events_{device_.event_flusher(), identity_.account};
  std::deque<ClientView> views_;  // By worker.

  // Each may use those before it.
  HandleTable<Pd> pds_{"protection domains", channel::kMaxPds, identity_.account};
  absl::node_hash_map<uint32_t, Registration> mrs_;
  size_t mapped_mrs_ = 0;
  HandleTable<CompletionChannel> channels_{"completion channels", channel::kMaxChannels,
                                           identity_.account};
  HandleTable<CompletionQueue> cqs_{"CQs", channel::kMaxCqs, identity_.account};
  HandleTable<AddressHandle> addresses_{"address handles", channel::kMaxAddresses,
                                        identity_.account};
  HandleTable<Srq> srqs_{"SRQs", channel::kMaxSrqs, identity_.account};
  HandleTable<WorkQueue> queues_{"QPs", channel::kMaxQueues, identity_.account};
  absl::flat_hash_map<uint32_t, std::weak_ptr<RcQp>> rc_qps_;  // By number.
};

}  // namespace braid::device
