#pragma once

#include <absl/container/node_hash_map.h>
#include <sys/types.h>

#include <cstdint>
#include <string>

#include "drivers/channel/socket.h"
#include "drivers/device/device.h"
#include "drivers/device/qp.h"
#include "drivers/device/ud_queue.h"
#include "drivers/memory/mapped_file.h"
#include "drivers/memory/process_memory.h"
#include "drivers/os/system.h"

namespace braid::device {

/// The process at the other end of a connection, as the kernel names it.
struct Identity {
  pid_t pid = 0;  // Zero when it is outside our PID namespace.
  uid_t uid = 0;
  std::string program;
};

/// A successful reply.
struct Answer {
  Answer() = default;

  template <class Reply, class... Fds>
  explicit Answer(Reply reply, Fds... descriptors)
      : body(bytes_of(reply).begin(), bytes_of(reply).end()), fds{std::move(descriptors)...} {}

  std::vector<uint8_t> body;
  std::array<Fd, channel::Message::kMaxFds> fds;
};

/// One open device and everything made on it, all of which ends with it. The control thread calls
/// it, and goes through the worker for whatever the worker reads.
class Client final : private WorkSource {
 public:
  Client(Device& device, Identity identity, uint64_t readable_address, Fd memory_file);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  /// The reply to OpenDevice. Called once.
  Answer welcome(uint32_t device_index);

  /// Throws a Refusal, or a std::system_error when the daemon lacks a resource.
  Answer serve(const channel::Message& request);

  Device& device() const { return device_; }
  const Identity& identity() const { return identity_; }
  ProcessMemory::Route memory_route() const { return memory_.route(); }
  size_t region_count() const { return regions_.size(); }
  size_t mapped_region_count() const { return mapped_regions_; }
  const HandleTable<WorkQueue>& queues() const { return queues_; }
  void raise(ibv_event_type type) const { owner_.events.raise({type, 0}); }

 private:
  struct Registration {
    Registration(Domain& own_domain, std::unique_ptr<MappedFile> mapped)
        : domain(own_domain), file(std::move(mapped)) {}

    Use<Domain> domain;
    std::unique_ptr<MappedFile> file;  // Null for memory that is reached by system calls.
  };

  void take_work() override;
  void on_memory_fault() override;

  Answer add_region(const channel::Register& request, const Fd& backing_file);
  void remove_region(uint32_t key, const Region* successor = nullptr);
  Answer create_channel();
  Answer create_cq(const channel::CreateCq& request);
  Answer create_address(const channel::CreateAddress& request);
  Answer create_srq(const channel::CreateSrq& request);
  Answer create_qp(const channel::CreateQp& request);
  std::shared_ptr<Qp> find_qp(uint32_t number, const Domain& domain) const;
  void destroy_qp(uint32_t handle);
  void destroy_srq(uint32_t handle);
  Answer serve_on_worker(const channel::Message& request);

  Device& device_;
  Worker& worker_;
  const Identity identity_;
  ProcessMemory memory_;
  SharedMemory doorbell_memory_;
  Fd wake_;
  EventPipe event_pipe_;
  Owner owner_;

  // Each may use those before it.
  HandleTable<Domain> domains_{channel::kMaxDomains};
  absl::node_hash_map<uint32_t, Registration> regions_;
  size_t mapped_regions_ = 0;
  HandleTable<CompletionChannel> channels_{channel::kMaxChannels};
  HandleTable<CompletionQueue> cqs_{channel::kMaxCqs};
  HandleTable<AddressHandle> addresses_{channel::kMaxAddresses};
  HandleTable<Srq> srqs_{channel::kMaxSrqs};
  HandleTable<WorkQueue> queues_{channel::kMaxQueues};
};

}  // namespace braid::device
