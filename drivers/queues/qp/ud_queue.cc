#include "drivers/queues/qp/ud_queue.h"

#include <array>
#include <bit>

#include "drivers/queues/qp/paths.h"
#include "drivers/queues/qp/qp_rules.h"

namespace braid::device {
namespace {

constexpr uint32_t kPortAttributes = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;

constexpr auto kTransitions = std::to_array<Transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT, kPortAttributes, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kPortAttributes},
    {IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_QKEY},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_QKEY},
});

// RoCE has no service levels. ConnectX reports the IP version in `sl`, and UCX drops a datagram
// whose completion lacks it.
constexpr uint8_t kArrivedByIpv6 = 1;
constexpr uint8_t kArrivedByIpv4 = 2;

bool is_multicast(const IpAddress& address) {
  return address.is_v4() ? address.v4()[0] >> 4 == 0xe : address.bytes[0] == 0xff;
}

IpAddress unicast_peer_of(const ibv_ah_attr& attributes, const DeviceSettings& device) {
  require(attributes.is_global == 0 || !is_multicast(address_of(attributes.grh.dgid)),
          "the device has no multicast; send to each peer's own GID", EOPNOTSUPP);
  return peer_of(attributes, device);
}

}  // namespace

AddressHandle::AddressHandle(uint32_t own_handle, Pd& own_pd, const ibv_ah_attr& attributes,
                             const DeviceSettings& device)
    : handle(own_handle),
      pd(own_pd),
      peer(unicast_peer_of(attributes, device)),
      dscp(device.dscp_for(attributes.grh.traffic_class).value_or(0)) {}

UdQueue::UdQueue(uint32_t handle, Resources resources, uint32_t number, Engine& engine,
                 const DeviceSettings& device, Pd& pd,
                 const SlotIndex<const AddressHandle>& addresses)
    : WorkQueue(handle, std::move(resources), number),
      engine_(engine),
      device_(device),
      pd_(pd),
      addresses_(addresses) {
  reset();
}

void UdQueue::reset() {
  qp_.reset();
  TagListener& listener = *this;
  qp_ = std::make_unique<UdQp>(engine_.ud(), qp_number(), pd_->id, client().batches, listener);
  qp_->draw_from(shared_receives());
  attributes_ = {};
  clear();
}

void UdQueue::modify(const ibv_qp_attr& attributes, uint32_t mask) {
  const ibv_qp_state to = next_state(state(), attributes, mask);
  check_transition(kTransitions, state(), to, attributes, mask, device_);
  // With a controlled Q_Key, a program could pose as the connection manager.
  require((mask & IBV_QP_QKEY) == 0 || (attributes.qkey & roce::kControlledQkey) == 0,
          "Q_Keys from 0x80000000 up are the system's; choose a lower qkey", EPERM);

  copy_attributes(attributes, mask, attributes_);
  if ((mask & IBV_QP_SQ_PSN) != 0) qp_->next_psn = attributes.sq_psn;
  if (to == IBV_QPS_RESET) {
    reset();
  } else if (to == IBV_QPS_ERR) {
    qp_->fail_soon({});
    engine_.settle();
  } else {
    if (to >= IBV_QPS_RTR) qp_->qkey = attributes_.qkey;
    set_state(to);
  }
}

ibv_qp_attr UdQueue::query() const {
  ibv_qp_attr attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = state();
  attributes.path_mtu = static_cast<ibv_mtu>(std::countr_zero(engine_.ud().mtu()) - 7);
  attributes.sq_psn = qp_->next_psn & roce::kQpNumberMask;
  attributes.cap = capacity();
  return attributes;
}

void UdQueue::set_options(const braid_qp_options& /*options*/) {
  throw Refusal(EOPNOTSUPP, "a UD QP has no MetaRoCE options; use an RC QP");
}

void UdQueue::post(SendRequest& request, const channel::SendWqe& wqe) {
  const AddressHandle* address = addresses_.in_slot(channel::slot_of(wqe.address_handle()));
  if (address == nullptr || address->handle != wqe.address_handle() || &*address->pd != &*pd_) {
    request.error = Status::kLocalOperation;
    qp_->post(request, {});
    return;
  }
  qp_->post(request, {address->peer, wqe.destination_qp(), wqe.qkey(), address->dscp,
                      (wqe.flags & channel::SendWqe::kSolicited) != 0});
}

void UdQueue::fail_soon(Status status) {
  if (!qp_->failed()) qp_->fail_soon({status});
}

void UdQueue::add_source(const Completion& completion, ibv_wc& result) const {
  result.src_qp = completion.source_qp;
  result.wc_flags |= IBV_WC_GRH;
  result.sl = engine_.ud().address().is_v4() ? kArrivedByIpv4 : kArrivedByIpv6;
}

}  // namespace braid::device
