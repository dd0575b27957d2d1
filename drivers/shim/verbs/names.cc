// Names of enumerators, and InfiniBand's rate codes.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

namespace {

template <size_t size>
const char* name_in(const std::array<const char*, size>& names, size_t value) {
  return value < size ? names[value] : "unknown";
}

struct Rate {
  int code;
  int mbps;
  int multiple;  // Of 2.5 Gb/s, or -1.
};

constexpr Rate kUnknownRate{IBV_RATE_MAX, -1, -1};

constexpr auto kRates = std::to_array<Rate>({
    {IBV_RATE_2_5_GBPS, 2500, 1},       {IBV_RATE_5_GBPS, 5000, 2},
    {IBV_RATE_10_GBPS, 10000, 4},       {IBV_RATE_20_GBPS, 20000, 8},
    {IBV_RATE_30_GBPS, 30000, 12},      {IBV_RATE_40_GBPS, 40000, 16},
    {IBV_RATE_60_GBPS, 60000, 24},      {IBV_RATE_80_GBPS, 80000, 32},
    {IBV_RATE_120_GBPS, 120000, 48},    {IBV_RATE_14_GBPS, 14062, -1},
    {IBV_RATE_56_GBPS, 56250, -1},      {IBV_RATE_112_GBPS, 112500, -1},
    {IBV_RATE_168_GBPS, 168750, -1},    {IBV_RATE_25_GBPS, 25781, -1},
    {IBV_RATE_100_GBPS, 103125, -1},    {IBV_RATE_200_GBPS, 206250, -1},
    {IBV_RATE_300_GBPS, 309375, -1},    {IBV_RATE_28_GBPS, 28125, 11},
    {IBV_RATE_50_GBPS, 53125, 20},      {IBV_RATE_400_GBPS, 425000, 160},
    {IBV_RATE_600_GBPS, 637500, 240},   {IBV_RATE_800_GBPS, 850000, 320},
    {IBV_RATE_1200_GBPS, 1275000, 480},
});

const Rate& rate_with(int Rate::* field, int value) {
  const auto* found = std::ranges::find(kRates, value, field);
  return value > 0 && found != kRates.end() ? *found : kUnknownRate;
}

}  // namespace

const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array kNames{"success",
                                     "local length error",
                                     "local QP operation error",
                                     "local EE context operation error",
                                     "local protection error",
                                     "work request flushed",
                                     "memory window bind error",
                                     "bad response",
                                     "local access error",
                                     "remote invalid request error",
                                     "remote access error",
                                     "remote operation error",
                                     "transport retry counter exceeded",
                                     "RNR retry counter exceeded",
                                     "local RDD violation",
                                     "remote invalid RD request",
                                     "aborted by the remote end",
                                     "invalid EE context number",
                                     "invalid EE context state",
                                     "fatal error",
                                     "response timeout",
                                     "general error",
                                     "tag matching error",
                                     "rendezvous incomplete"};
  return name_in(kNames, status);
}

const char* ibv_event_type_str(ibv_event_type event) {
  static constexpr std::array kNames{"CQ error",
                                     "QP fatal error",
                                     "QP invalid request error",
                                     "QP access error",
                                     "communication established",
                                     "send queue drained",
                                     "path migrated",
                                     "path migration failed",
                                     "device fatal error",
                                     "port active",
                                     "port error",
                                     "LID changed",
                                     "P_Key changed",
                                     "SM changed",
                                     "SRQ error",
                                     "SRQ limit reached",
                                     "last WQE reached",
                                     "client reregistration",
                                     "GID changed",
                                     "WQ fatal error"};
  return name_in(kNames, event);
}

const char* ibv_port_state_str(ibv_port_state port_state) {
  static constexpr std::array kNames{"no change", "down",   "init",
                                     "armed",     "active", "active defer"};
  return name_in(kNames, port_state);
}

const char* ibv_node_type_str(ibv_node_type node_type) {
  static constexpr std::array kNames{"unknown",           "InfiniBand channel adapter",
                                     "InfiniBand switch", "InfiniBand router",
                                     "iWARP NIC",         "usNIC",
                                     "usNIC UDP",         "unspecified"};
  return name_in(kNames, node_type);
}

int ibv_rate_to_mult(ibv_rate rate) { return rate_with(&Rate::code, rate).multiple; }
int ibv_rate_to_mbps(ibv_rate rate) { return rate_with(&Rate::code, rate).mbps; }

ibv_rate mult_to_ibv_rate(int mult) {
  return static_cast<ibv_rate>(rate_with(&Rate::multiple, mult).code);
}

ibv_rate mbps_to_ibv_rate(int mbps) {
  return static_cast<ibv_rate>(rate_with(&Rate::mbps, mbps).code);
}
