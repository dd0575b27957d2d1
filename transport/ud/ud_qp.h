#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "transport/message/receive_queue.h"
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
  bool faulted = false;  // Its payload could not be read.
  SgeList sges;
  std::array<uint8_t, kMaxInlineBytes> inline_data;
};

/// An unreliable datagram QP. A send completes when its packet has been handed to the port.
class UdQp {
 public:
  /// No UD QP of the service has that number. The QP takes no packet until `qkey` is set.
  UdQp(UdService& service, uint32_t number, uint64_t pd_id, TagListener& listener);
  UdQp(const UdQp&) = delete;
  UdQp& operator=(const UdQp&) = delete;
  ~UdQp();

  uint32_t number() const { return number_; }
  bool failed() const { return failed_; }
  size_t queued_sends() const { return sends_.size(); }
  void draw_from(SharedReceiveQueue* shared) { receives_.draw_from(shared); }

  // In the error state, requests are flushed.
  void post(const SendRequest& request, const UdTarget& target);
  void post(const ReceiveRequest& request);

  /// Asks to enter the error state at the engine's next `settle`.
  void fail_soon(const Failure& failure);

  std::optional<uint32_t> qkey;
  uint32_t next_psn = 0;

  /// If set, it is given each packet, and no receive is needed. False when it has no room.
  std::function<bool(const roce::UdPacket&, const IpAddress& source)> consumer;

 private:
  friend class UdService;

  /// Writes the next send but for its ICRC, and names the copies of its payload.
  void write(Datagram& out);

  /// Completes the oldest written send. Returns whether its packet is to leave.
  bool finish_send();

  /// The receive that the packet is to fill. Null, having counted why, when there is none.
  Receive* match(const roce::UdPacket& packet);
  void finish_receive(Receive& receive, bool faulted);

  void settle();
  void fail(Failure failure, const Receive* culprit = nullptr);
  void complete_oldest_send(Status status);

  UdService& service_;
  MessageContext& context_;
  TagListener& listener_;
  const uint32_t number_;
  const uint64_t pd_;
  Link<UdQp> ready_link_{this};
  Link<UdQp> unsettled_link_{this};
  ReceiveQueue receives_;
  Ring<UdSend*> sends_;
  size_t written_ = 0;       // How many of those are in the burst being built.
  uint32_t unreported_ = 0;  // Unsignaled sends since the last completion.
  uint16_t next_receive_ = 0;
  std::optional<Failure> ordered_failure_;
  bool failed_ = false;
};

}  // namespace braid
