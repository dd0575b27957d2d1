#include "drivers/device/management_qp.h"

#include <fcntl.h>

#include <algorithm>

#include "drivers/os/error.h"

namespace braid::device {

static_assert(ManagementQp::kMaxBytes <= std::min(kMaxInlineBytes, wire::kMinMtu));

ManagementQp::ManagementQp(Worker& worker) : worker_(worker) {
  checked(fcntl(fd(), F_SETFL, O_NONBLOCK), "fcntl");
  worker_.call([this] {
    TagListener& listener = *this;
    qp_ = std::make_unique<UdQp>(worker_.engine().ud(), kNumber, 0, listener);
    qp_->qkey = kQkey;
    qp_->consumer = std::bind_front(&ManagementQp::enqueue, this);
  });
}

ManagementQp::~ManagementQp() {
  worker_.call([this] { qp_.reset(); });
}

bool ManagementQp::send(const IpAddress& peer, Bytes payload) {
  bool queued = false;
  worker_.call([&] {
    queued = payload.size() <= kMaxBytes && qp_->queued_sends() < kMaxQueuedSends;
    if (!queued) return;
    qp_->post({.signaled = false, .is_inline = true, .inline_data = payload},
              {peer, kNumber, kQkey});
  });
  return queued;
}

bool ManagementQp::enqueue(const roce::UdPacket& packet, const IpAddress& source) const {
  if (packet.payload.size() > kMaxBytes) return false;
  Message message{source, static_cast<uint32_t>(packet.payload.size())};
  std::ranges::copy(packet.payload, message.bytes.begin());
  return write(pipe_.writer.get(), &message, sizeof message) > 0;
}

std::optional<ManagementQp::Message> ManagementQp::receive() {
  Message message;
  if (read(fd(), &message, sizeof message) != sizeof message) return std::nullopt;
  return message;
}

}  // namespace braid::device
