#include "drivers/queues/tag_queue.h"

#include "drivers/queues/qp/rc_qp.h"

namespace braid::device {

TagQueue::TagQueue(uint32_t handle, Parts parts, std::shared_ptr<RcQp> qp, uint8_t tag)
    : WorkQueue(handle, std::move(parts), uint32_t{tag} << channel::kTagShift | qp->number()),
      qp_(std::move(qp)),
      tag_(&qp_->join(*this, tag, *this)) {}

TagQueue::~TagQueue() { qp_->leave(*this); }

void TagQueue::modify(const ibv_qp_attr& attributes, uint32_t mask) {
  qp_->modify(*this, attributes, mask);
}

ibv_qp_attr TagQueue::query() const { return qp_->query(*this); }

void TagQueue::set_options(const braid_qp_options& options) { qp_->set_options(*this, options); }

void TagQueue::silence() { qp_->silence(); }

void TagQueue::advance_to(ibv_qp_state to) {
  if (state() >= to) return;
  if (state() < IBV_QPS_RTR && to >= IBV_QPS_RTR) {
    tag_->start_receiving_at(receive_psn);
    tag_->draw_from(shared_receives());
  }
  if (to == IBV_QPS_RTS) tag_->start_sending_at(send_psn);
  set_state(to);
}

void TagQueue::restart(Tag& fresh) {
  tag_ = &fresh;
  receive_psn = send_psn = 0;
  clear();
}

// The engine splits a request that is too long for one message, and keeps every part.
void TagQueue::post(SendRequest& request, const channel::SendWqe& /*entry*/) {
  uint64_t bytes = 0;
  for (const Sge& sge : request.sges) bytes += sge.length;
  const uint64_t longest = uint64_t{wire::kMaxPacketsPerMessage} * qp_->mtu();
  if (bytes > longest && bytes <= kMaxRequestBytes &&
      !reserve_messages((bytes + longest - 1) / longest)) {
    request.error = Status::kLocalOperation;
  }
  tag_->post(request);
}

void TagQueue::fail_soon(Status status) {
  if (!tag_->failed()) tag_->fail_soon({status});
}

void TagQueue::name_source(const Completion& /*completion*/, ibv_wc& result) const {
  result.src_qp = qp_->engine_qp().peer_number();
}

std::string TagQueue::describe_peer() const { return qp_->describe_peer(); }

}  // namespace braid::device
