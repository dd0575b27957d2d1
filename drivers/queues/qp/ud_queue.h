#pragma once

#include <cstdint>
#include <memory>

#include "drivers/common/settings.h"
#include "drivers/common/slot_index.h"
#include "drivers/queues/work_queue.h"

namespace braid::device {

/// The daemon's end of an `ibv_ah`.
struct AddressHandle {
  AddressHandle(uint32_t own_handle, Pd& own_pd, const ibv_ah_attr& attributes,
                const DeviceSettings& device);

  const uint32_t handle;
  const Ref<Pd> pd;
  const IpAddress peer;
  const uint8_t dscp;
};

/// One UD `ibv_qp`: the WorkQueue that posts to a UdQp in the engine, and its verbs state.
class UdQueue final : public WorkQueue {
 public:
  UdQueue(uint32_t handle, Resources resources, uint32_t number, Engine& engine,
          const DeviceSettings& device, Pd& pd, const SlotIndex<const AddressHandle>& addresses);

  void modify(const ibv_qp_attr& attributes, uint32_t mask) override;
  ibv_qp_attr query() const override;
  void set_options(const braid_qp_options& options) override;

 private:
  void post(SendRequest& request, const channel::SendWqe& wqe) override;
  void post(const ReceiveRequest& request) override { qp_->post(request); }
  void fail_soon(Status status) override;
  void add_source(const Completion& completion, ibv_wc& result) const override;
  std::string describe_peer() const override { return "UD"; }

  void reset();

  Engine& engine_;
  const DeviceSettings& device_;
  const Ref<Pd> pd_;
  const SlotIndex<const AddressHandle>& addresses_;
  std::unique_ptr<UdQp> qp_;
  ibv_qp_attr attributes_{};  // As last set.
};

}  // namespace braid::device
