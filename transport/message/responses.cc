#include "transport/message/responses.h"

#include <cassert>

#include "transport/message/tag.h"

namespace braid {

void Responses::answer(const InboundMessage& request) {
  OutboundMessage& response = *context_.outbound.acquire();
  response.tag = &tag_;
  response.msn = request.msn;
  response.receive = request.receive;
  if (is_read(request.operation)) {
    const Sge source{request.remote_address, request.length, request.rkey};
    response.operation = Operation::kReadResponse;
    response.length = request.length;
    response.sges.assign({&source, 1});
  } else {
    response.operation = Operation::kAtomicResponse;
    response.operand = request.atomic.original;
  }
  response.packets = packets_for(response.length, qp_.mtu);
  all_.push_back(response.queue_link);
  unsent_.push_back(response.pending_link);
  qp_.backlog += response.packets;
  ++qp_.responses;
  qp_.on_tag_ready(tag_);
}

Fragment Responses::take_fragment() {
  OutboundMessage& response = *unsent_.front();
  const Fragment fragment{&response, static_cast<uint16_t>(response.sent++)};
  --qp_.backlog;
  if (response.sent == response.packets) response.pending_link.unlink();
  return fragment;
}

void Responses::on_acknowledged(OutboundMessage& response) {
  if (++response.acknowledged < response.packets) return;
  ended_.push_back(response.pending_link);
  tag_.unsettle();
}

void Responses::drop(OutboundMessage& response) {
  if (response.is_aborted()) return;
  response.state = OutboundMessage::State::kAborted;
  qp_.backlog -= response.packets - response.sent;
  ended_.push_back(response.pending_link);
  tag_.on_aborted();
}

void Responses::abort_all() {
  for (OutboundMessage* each = all_.front(); each != nullptr; each = each->queue_link.next()) {
    drop(*each);
  }
}

std::optional<Status> Responses::settle() {
  while (OutboundMessage* response = ended_.front()) {
    if (!qp_.batches->has_retired(response->batch)) break;
    if (response->status != Status::kSuccess) {
      response->pending_link.unlink();  // It stays, and fails the tag when it is the oldest.
      continue;
    }
    if (response->receive != nullptr) {
      if (response->is_aborted()) return Status::kRemoteOperation;
      receives_.finish(*response->receive);
    }
    release(*response);
  }
  if (all_.empty() || all_.front()->status == Status::kSuccess) return std::nullopt;
  qp_.reject_read(tag_.number(), all_.front()->msn);
  return Status::kRemoteAccess;
}

void Responses::clear() {
  while (OutboundMessage* response = all_.front()) release(*response);
}

void Responses::release(OutboundMessage& response) {
  assert(qp_.batches->has_retired(response.batch));
  --qp_.responses;
  context_.outbound.release(&response);
}

}  // namespace braid
