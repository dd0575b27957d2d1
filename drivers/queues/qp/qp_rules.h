// What ibv_modify_qp checks for every kind of QP. Whatever breaks a rule is a Refusal.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>

#include "drivers/common/settings.h"
#include "transport/engine.h"

namespace braid::device {

/// A legal move, other than to RESET or ERR, with its required and its optional attributes.
struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  uint32_t required;
  uint32_t optional;
};

ibv_qp_state next_state(ibv_qp_state from, const ibv_qp_attr& attributes, uint32_t mask);
void check_transition(std::span<const Transition> allowed, ibv_qp_state from, ibv_qp_state to,
                      const ibv_qp_attr& attributes, uint32_t mask, const DeviceSettings& device);

/// Copies the attributes that `mask` names, except the state and the PSNs.
void copy_attributes(const ibv_qp_attr& from, uint32_t mask, ibv_qp_attr& to);

inline uint32_t bytes_of_mtu(ibv_mtu mtu) { return 128U << mtu; }

/// A number for a new QP. Its low bits name the worker. The rest are random, so that a host that
/// has not been told the number cannot send to the QP.
uint32_t unused_qp_number(const Engine& engine, uint32_t worker, uint32_t workers);

}  // namespace braid::device
