#pragma once

#include "drivers/channel/cm_protocol.h"

namespace braid::channel {

template <class... Requests>
constexpr size_t bytes_among(Type type) {
  return ((Requests::kType == type ? sizeof(Requests) : 0) + ...);
}

/// The size that a request's body must have. Zero for kCommand, whose size varies, and for an
/// unknown type.
constexpr size_t request_bytes(Type type) {
  return bytes_among<Hello, DescribeDevice, OpenDevice, CloseDevice, CreatePd, DestroyPd, Register,
                     Deregister, AddReduceKey, CreateChannel, DestroyChannel, CreateCq,
                     RaiseCqEvent, SwapCqRings, DestroyCq, CreateQp, ModifyQp, QueryQp, DestroyQp,
                     CreateAddress, DestroyAddress, CreateSrq, ArmSrq, QuerySrq, DestroySrq,
                     QueryPlane, SetQpOptions, QueryQpTelemetry, QueryFlow, SetQpFaults,
                     QueryQpFaults, CmCall>(type);
}

}  // namespace braid::channel
