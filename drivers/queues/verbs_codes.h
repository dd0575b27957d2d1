// Translates the engine's results into verbs codes, and the verbs' encoded times into Nanos.
#pragma once

#include <infiniband/verbs.h>

#include "transport/base/time.h"
#include "transport/message/work.h"

namespace braid::device {

/// Neither fills in the QP numbers.
ibv_wc send_result(const Completion& completion);
ibv_wc receive_result(const Completion& completion);

ibv_event_type event_for(const Failure& failure);

const char* state_name(ibv_qp_state state);

/// `min_rnr_timer` is below 32. A `timeout` that means "no limit" gives zero.
Nanos timeout_of(uint8_t timeout);
Nanos rnr_time_of(uint8_t min_rnr_timer);

}  // namespace braid::device
