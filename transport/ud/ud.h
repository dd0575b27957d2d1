#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "transport/message/receive_queue.h"
#include "transport/qp/context.h"
#include "transport/wire/roce.h"

namespace braid {

class UdService;

/// What a UD send has beyond a SendRequest.
struct UdTarget {
  IpAddress address;
  uint32_t qp_number = 0;
  uint32_t qkey = 0;
  uint8_t dscp = 0;
  bool solicited = false;
};

struct UdSend {
  Completion completion;
  UdTarget target;
  bool signaled = false;
  bool is_inline = false;
  SgeList sges;
  std::array<uint8_t, kMaxInlineBytes> inline_data;
};

/// An unreliable datagram QP. A send completes when its payload has been loaded into a packet.
class UdQp final : private CopyOwner, private BatchQueue::Waiter {
 public:
  /// No UD QP of the service has that number. The QP takes no packet until `qkey` is set.
  UdQp(UdService& service, uint32_t number, uint64_t pd_id, BatchQueue& batches,
       TagListener& listener);
  ~UdQp();

  uint32_t number() const { return number_; }
  bool failed() const { return failure_.has_value(); }
  size_t queued_sends() const { return sends_.size(); }
  void draw_from(SharedReceiveQueue* shared) { receives_.draw_from(shared); }

  // In the error state, requests are flushed.
  void post(const SendRequest& request, const UdTarget& target);
  void post(const ReceiveRequest& request);

  /// Enters the error state. The queues are flushed by Engine::settle, once no batch uses them.
  void fail_soon(const Failure& failure);

  std::optional<uint32_t> qkey;
  uint32_t next_psn = 0;

  /// If set, it is given each packet, and no receive is needed. False when it has no room.
  std::function<bool(const roce::UdPacket&, const IpAddress& source)> consumer;

  /// The batch of the oldest written send retires. Returns whether the send's packet is to leave.
  bool finish_send(bool load_failed);

  /// The batch of the packet that fills this receive retires.
  void finish_receive(uint16_t csn);

 private:
  friend class UdService;

  /// Writes the next send's headers, and adds the packet and its loads to the open batch.
  void write(const Datagram& buffer);

  /// Plans the stores into the next receive. False, having counted why, if the packet is dropped.
  bool accept(const roce::UdPacket& packet, const Datagram& datagram);

  void on_copy_failed(uint16_t csn) override;
  void resume() override;
  Batch& join_open_batch();
  void write_packet(const UdSend& send, Datagram& out, Batch& batch);
  void settle();
  void complete_oldest_send(Status status);

  UdService& service_;
  MessageContext& context_;
  BatchQueue& batches_;
  TagListener& listener_;
  const uint32_t number_;
  const uint64_t pd_;
  Link<UdQp> ready_link_{this};
  Link<UdQp> unsettled_link_{this};
  ReceiveQueue receives_{context_.receives, listener_};
  Ring<UdSend*> sends_;
  size_t written_ = 0;       // How many of `sends_` are in batches.
  uint64_t last_batch_ = 0;  // The last batch that has a packet of this QP.
  uint32_t unreported_ = 0;  // Unsignaled sends since the last completion.
  uint16_t next_receive_ = 0;
  std::optional<Failure> failure_;
  const Receive* failed_receive_ = nullptr;  // The receive whose store failed.
  bool reported_ = false;                    // The listener has heard of the failure.
};

/// An engine's UD QPs, which speak RoCEv2 on the first plane: its address is the device's GID.
class UdService {
 public:
  static constexpr uint8_t kPlane = 0;

  explicit UdService(EngineContext& context) : context_(context) {}

  uint32_t mtu() const { return std::min(context_.settings.max_mtu, roce::kMaxMtu); }
  bool has_qp(uint32_t number) const { return qps_.contains(number); }

  /// The first plane's, which is the device's GID.
  const IpAddress& address() const { return context_.settings.ud_address; }

  /// As Engine::accept, for a packet on kPlane.
  bool accept(const Datagram& datagram);

  bool has_output(uint8_t plane) const { return plane == kPlane && !ready_.empty(); }

  /// As Engine::plan.
  size_t plan(std::span<Datagram> buffers);

  bool is_unsettled() const { return !unsettled_.empty(); }
  void settle() {
    while (UdQp* qp = unsettled_.pop_front()) qp->settle();
  }

 private:
  friend class UdQp;

  EngineContext& context_;
  absl::flat_hash_map<uint32_t, UdQp*> qps_;
  Pool<UdSend> sends_;
  List<UdQp> ready_;
  List<UdQp> unsettled_;
};

}  // namespace braid
