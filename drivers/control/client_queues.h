#pragma once

#include <absl/container/flat_hash_map.h>

#include "drivers/control/answer.h"
#include "drivers/control/client_workers.h"
#include "drivers/control/handle_table.h"
#include "drivers/queues/qp/rc_qp.h"

namespace braid::device {

/// One client's completion channels, CQs, address handles, SRQs and QPs, and the memory of their
/// rings. An SRQ or a QP is made and destroyed on its worker, while the control thread waits.
class ClientQueues {
 public:
  ClientQueues(Device& device, ClientWorkers& workers, const HandleTable<Pd>& pds,
               const AsyncEvents& events, std::shared_ptr<Account> account)
      : device_(device),
        workers_(workers),
        pds_(pds),
        events_(events),
        account_(std::move(account)) {}

  Answer create_channel();
  Answer create_cq(const channel::CreateCq& request);
  Answer create_address(const channel::CreateAddress& request);
  Answer create_srq(const channel::CreateSrq& request);
  Answer create_qp(const channel::CreateQp& request);
  void swap_cq_rings(const channel::SwapCqRings& request);

  void destroy_channel(uint32_t handle);
  void destroy_cq(uint32_t handle);
  void destroy_address(uint32_t handle);
  void destroy_srq(uint32_t handle);
  void destroy_qp(uint32_t handle);
  void destroy_qps_and_srqs();

  const HandleTable<CompletionQueue>& cqs() const { return cqs_; }
  const HandleTable<Srq>& srqs() const { return srqs_; }
  const HandleTable<WorkQueue>& qps() const { return qps_; }

 private:
  /// The RC QP to which the request adds a tag. Null if it adds none.
  std::shared_ptr<RcQp> qp_to_tag(const channel::CreateQp& request) const;
  ClientView& home_for(const RcQp* tagged, const Srq* srq);

  // These run on the queue's worker. Freeing the rings is slow, so the caller does it afterwards.
  RingMemory dismantle(WorkQueue& queue);
  RingMemory dismantle(Srq& srq);

  Device& device_;
  ClientWorkers& workers_;
  const HandleTable<Pd>& pds_;
  const AsyncEvents& events_;
  const std::shared_ptr<Account> account_;
  RingArena arena_{account_};

  // Each table's objects may refer to those of the tables above it.
  HandleTable<CompletionChannel> channels_{"completion channels", channel::kMaxChannels, account_};
  HandleTable<CompletionQueue> cqs_{"CQs", channel::kMaxCqs, account_};
  HandleTable<AddressHandle> addresses_{"address handles", channel::kMaxAddresses, account_};
  HandleTable<Srq> srqs_{"SRQs", channel::kMaxSrqs, account_};
  HandleTable<WorkQueue> qps_{"QPs", channel::kMaxQueues, account_};
  absl::flat_hash_map<uint32_t, std::weak_ptr<RcQp>> rc_qps_;  // By QP number.
};

}  // namespace braid::device
