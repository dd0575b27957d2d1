// What the rdma_cm shim asks of the daemon, under the rules of protocol.h.
#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <cstdint>

#include "drivers/channel/protocol.h"
#include "transport/base/bytes.h"
#include "transport/base/ip_address.h"

namespace braid::channel {

// The most private data of each step, as on InfiniBand.
inline constexpr uint8_t kConnectDataBytes = 56;
inline constexpr uint8_t kAcceptDataBytes = 196;
inline constexpr uint8_t kRejectDataBytes = 148;
inline constexpr uint8_t kDatagramConnectDataBytes = 180;
inline constexpr uint8_t kDatagramAnswerDataBytes = 136;

struct CmEndpoint {
  bool is_wildcard() const { return address == IpAddress{} || address == IpAddress::from_v4({}); }

  IpAddress address;
  uint16_t port = 0;
};

/// What one end of a connection tells the other. The daemons pass it on unread, so its numbers are
/// in network order.
struct CmOffer {
  Be32 qp_number;
  Be32 psn;
  uint8_t mtu;  // An ibv_mtu.
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t retry_count;
  uint8_t rnr_retry_count;
  uint8_t timeout;
  uint8_t flow_control;
  uint8_t srq;
  std::array<uint8_t, kAcceptDataBytes> private_data;
};

/// The state of an id and, for kTakeEvent, its event.
struct CmReport {
  uint32_t handle;  // Zero when there was no event.
  CmEndpoint local;
  CmEndpoint remote;
  rdma_cm_event_type event;
  int32_t status;
  uint32_t listener;    // Of a connect request, whose `handle` is new.
  uint32_t take_token;  // The channel is empty, so the caller reads the byte in its pipe.
  CmOffer offer;
};

struct CmCall {
  static constexpr Type kType = Type::kConnectionManager;
  using Reply = CmReport;

  enum class Verb : uint32_t {
    kCreateChannel = 1,  // The reply brings a socket, which holds a byte while there are events.
    kDestroyChannel,
    kTakeEvent,
    kCreateId,  // `handle` is its channel, and `argument` its port space.
    kDestroyId,
    kMigrate,  // `argument` is the channel.
    kBind,
    kResolveAddress,
    kResolveRoute,  // `argument` is the program's time limit in milliseconds.
    kListen,        // `argument` is the backlog.
    kConnect,       // `argument` is 1 to ask only for a UD QP's number.
    kAccept,
    kReject,
    kEstablish,
    kDisconnect,
  };

  Verb verb;
  uint32_t handle;
  uint32_t argument;
  CmEndpoint endpoint;
  CmOffer offer;
};

}  // namespace braid::channel
