#include "drivers/queues/qp/qp_rules.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <bit>

#include "drivers/channel/protocol.h"
#include "drivers/common/refusal.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/queues/verbs_codes.h"

namespace braid::device {
namespace {

std::string names_in(uint32_t mask) {
  // In the order of their bits.
  constexpr std::array kNames{"STATE",
                              "CUR_STATE",
                              "EN_SQD_ASYNC_NOTIFY",
                              "ACCESS_FLAGS",
                              "PKEY_INDEX",
                              "PORT",
                              "QKEY",
                              "AV",
                              "PATH_MTU",
                              "TIMEOUT",
                              "RETRY_CNT",
                              "RNR_RETRY",
                              "RQ_PSN",
                              "MAX_QP_RD_ATOMIC",
                              "ALT_PATH",
                              "MIN_RNR_TIMER",
                              "SQ_PSN",
                              "MAX_DEST_RD_ATOMIC",
                              "PATH_MIG_STATE",
                              "CAP",
                              "DEST_QPN"};
  static_assert(IBV_QP_DEST_QPN == 1 << (kNames.size() - 1));
  std::vector<std::string> names;
  for (; mask != 0; mask &= mask - 1) {
    const size_t bit = std::countr_zero(mask);
    names.push_back(bit < kNames.size() ? format("IBV_QP_{}", kNames[bit]) : format("bit {}", bit));
  }
  return absl::StrJoin(names, " | ");
}

void check_mtu(ibv_mtu mtu, const DeviceSettings& device) {
  require(mtu >= IBV_MTU_256 && mtu <= BRAID_MTU_8192,
          "path_mtu is not an ibv_mtu; give the port's active_mtu");
  if (bytes_of_mtu(mtu) <= device.max_mtu()) return;
  throw Refusal(EINVAL,
                format("path_mtu is {} bytes, and the links of {} carry {}; give the port's "
                       "active_mtu, or raise the links' MTU and mtu in braidd.yaml(5)",
                       bytes_of_mtu(mtu), device.name, device.max_mtu()));
}

void check_values(const ibv_qp_attr& attributes, uint32_t mask, const DeviceSettings& device) {
  const auto check = [mask](uint32_t attribute, bool valid, const char* why) {
    require((mask & attribute) == 0 || valid, why);
  };
  const auto at_most = [mask](uint32_t attribute, const char* name, uint32_t value, uint32_t most) {
    if ((mask & attribute) != 0) require_within(name, value, 0, most);
  };
  check(IBV_QP_PORT, attributes.port_num == 1, "the device has only one port; set port_num to 1");
  check(IBV_QP_PKEY_INDEX, attributes.pkey_index == 0,
        "the device has only one P_Key; set pkey_index to 0");
  if ((mask & IBV_QP_PATH_MTU) != 0) check_mtu(attributes.path_mtu, device);
  at_most(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attributes.min_rnr_timer, 31);
  at_most(IBV_QP_RNR_RETRY, "rnr_retry", attributes.rnr_retry, 7);
}

}  // namespace

ibv_qp_state next_state(ibv_qp_state from, const ibv_qp_attr& attributes, uint32_t mask) {
  require((mask & IBV_QP_CUR_STATE) == 0 || attributes.cur_qp_state == from,
          "cur_qp_state is not the QP's state; leave IBV_QP_CUR_STATE out, or ask ibv_query_qp");
  return (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : from;
}

void check_transition(std::span<const Transition> allowed, ibv_qp_state from, ibv_qp_state to,
                      const ibv_qp_attr& attributes, uint32_t mask, const DeviceSettings& device) {
  require(to != IBV_QPS_SQD, "the device has no SQD state; wait for the sends' completions instead",
          EOPNOTSUPP);
  require((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_RATE_LIMIT)) == 0,
          "the device has no alternate paths or rate limits; leave IBV_QP_ALT_PATH, "
          "IBV_QP_PATH_MIG_STATE and IBV_QP_RATE_LIMIT out",
          EOPNOTSUPP);
  Transition rule{from, to, 0, 0};
  if (to != IBV_QPS_RESET && to != IBV_QPS_ERR) {
    const auto found = std::ranges::find_if(
        allowed, [&](const Transition& each) { return each.from == from && each.to == to; });
    if (found == allowed.end()) {
      throw Refusal(
          EINVAL,
          format("a QP cannot go from {} to {}; take it through RESET, INIT, RTR and RTS in turn",
                 state_name(from), state_name(to)));
    }
    rule = *found;
  }
  const uint32_t missing = rule.required & ~mask;
  const uint32_t surplus =
      mask & ~(rule.required | rule.optional | IBV_QP_STATE | IBV_QP_CUR_STATE);
  if (missing != 0 || surplus != 0) {
    throw Refusal(EINVAL, format("the move from {} to {} {} {} in attr_mask", state_name(from),
                                 state_name(to), missing != 0 ? "needs" : "does not take",
                                 names_in(missing != 0 ? missing : surplus)));
  }
  check_values(attributes, mask, device);
}

void copy_attributes(const ibv_qp_attr& from, uint32_t mask, ibv_qp_attr& to) {
  const auto keep = [&](uint32_t attribute, auto field) {
    if ((mask & attribute) != 0) to.*field = from.*field;
  };
  keep(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  keep(IBV_QP_PORT, &ibv_qp_attr::port_num);
  keep(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  keep(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  keep(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  keep(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  keep(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  keep(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  keep(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  keep(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  keep(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  keep(IBV_QP_QKEY, &ibv_qp_attr::qkey);
}

// Numbers 0 and 1 mean other things in verbs, and all ones is multicast.
uint32_t unused_qp_number(const Engine& engine, uint32_t worker, uint32_t workers) {
  constexpr int kAttempts = 64;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const uint32_t number =
        (secure_random() * std::bit_ceil(workers) + worker) & channel::kQpNumberMask;
    const bool reserved = number <= 1 || number == channel::kQpNumberMask;
    if (!reserved && !engine.has_qp(number)) return number;
  }
  throw Refusal(ENOMEM, "the device has run out of QP numbers; destroy some QPs");
}

}  // namespace braid::device
