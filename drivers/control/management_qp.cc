#include "drivers/control/management_qp.h"

#include <fcntl.h>

#include <algorithm>

#include "drivers/os/error.h"

namespace braid::device {
namespace {

// The most that Linux gives an ordinary user by default. It holds a tenth of a second of one
// daemon's repeats, in case the control thread is kept from its core.
constexpr int kPipeBytes = 1 << 20;

ManagementQp::Mad mad_of(const IpAddress& peer, Bytes payload) {
  ManagementQp::Mad mad{peer, static_cast<uint32_t>(payload.size())};
  std::ranges::copy(payload, mad.bytes.begin());
  return mad;
}

}  // namespace

static_assert(ManagementQp::kMaxBytes <= std::min(kMaxInlineBytes, wire::kMinMtu));

ManagementQp::ManagementQp(Worker& worker) : worker_(worker) {
  checked(fcntl(fd(), F_SETFL, O_NONBLOCK), "fcntl");
  fcntl(fd(), F_SETPIPE_SZ, kPipeBytes);  // If this fails, more messages are lost and repeated.
  worker_.call([this] {
    TagListener& listener = *this;
    qp_ = std::make_unique<UdQp>(worker_.engine().ud(), kNumber, 0, worker_.engine().own_batches(),
                                 listener);
    qp_->qkey = kQkey;
    qp_->consumer = std::bind_front(&ManagementQp::enqueue, this);
  });
}

ManagementQp::~ManagementQp() {
  flush();
  worker_.call([this] { qp_.reset(); });
}

bool ManagementQp::send(const IpAddress& peer, Bytes payload) {
  if (payload.size() > kMaxBytes) return false;
  outbox_.push_back(mad_of(peer, payload));
  return true;
}

void ManagementQp::flush() {
  if (outbox_.empty()) return;
  worker_.call([this] {
    for (const Mad& mad : outbox_) {
      if (qp_->queued_sends() >= kMaxQueuedSends) return;
      qp_->post({.signaled = false, .is_inline = true, .inline_data = mad.payload()},
                {mad.peer, kNumber, kQkey});
    }
  });
  outbox_.clear();
}

bool ManagementQp::enqueue(const roce::UdPacket& packet, const IpAddress& source) const {
  if (packet.payload.size() > kMaxBytes) return false;
  const Mad mad = mad_of(source, packet.payload);
  return write(pipe_.writer.get(), &mad, sizeof mad) > 0;
}

std::optional<ManagementQp::Mad> ManagementQp::receive() {
  Mad mad;
  if (read(fd(), &mad, sizeof mad) != sizeof mad) return std::nullopt;
  return mad;
}

}  // namespace braid::device
