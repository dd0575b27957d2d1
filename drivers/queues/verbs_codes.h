// Translates the engine's results into verbs codes.
#pragma once

#include <infiniband/verbs.h>

#include "transport/work/work.h"

namespace braid::device {

/// Neither fills in the QP numbers.
ibv_wc send_result(const Completion& completion);
ibv_wc receive_result(const Completion& completion);

ibv_event_type event_for(const Failure& failure);

const char* state_name(ibv_qp_state state);

}  // namespace braid::device
