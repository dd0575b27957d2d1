#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace braid {

// The names are part of `braid status --json`, and the texts are the reference in the manual.
#define BRAID_COUNTERS(X)                                                                        \
  X(tx_data_packets, "Data packets sent, retransmissions included")                              \
  X(tx_payload_bytes, "Payload bytes sent, retransmissions included")                            \
  X(tx_coalesced_writes, "Writes that shared a packet with the adjacent write before them")      \
  X(tx_retransmits, "Data packets sent again under the same FSN")                                \
  X(tx_sack_retransmits, "Retransmissions because an acknowledgment showed a hole")              \
  X(tx_timeout_retransmits, "Retransmissions because a flow timed out")                          \
  X(tx_tail_probes, "Retransmissions of a quiet flow's last packet, ahead of its timeout")       \
  X(tx_throttled_packets, "Data packets that were paced because too many QPs shared their path") \
  X(tx_peer_probes, "Echoes sent to learn whether a silent peer is still there")                 \
  X(tx_busy_notices, "Echoes sent to tell a peer that a QP waits for its program's memory")      \
  X(tx_acks, "Acknowledgments sent, BRNRs included")                                             \
  X(tx_sacks, "Acknowledgments sent that showed a hole")                                         \
  X(tx_acks_with_ce, "Acknowledgments sent that reported congestion marks")                      \
  X(tx_brnr, "BRNRs sent: no receive was posted")                                                \
  X(tx_brnr_probes, "Packets sent to learn whether a BRNR still holds")                          \
  X(tx_hrnr, "HRNRs sent: the QP was unknown, not ready or busy")                                \
  X(tx_rnr_cancels, "RNR-Cancels sent")                                                          \
  X(tx_nak_flow_unsupported, "NAKs sent for a flow beyond the limit")                            \
  X(tx_nak_invalid_request, "NAKs sent for an invalid request")                                  \
  X(tx_nak_access_error, "NAKs sent for a wrong key, range or permission")                       \
  X(tx_nak_operational_error, "NAKs sent because the QP or tag is in error")                     \
  X(tx_replies_suppressed, "Replies not sent because of the rate limit or a full queue")         \
  X(rx_data_packets, "Data packets accepted for the first time")                                 \
  X(rx_payload_bytes, "Payload bytes accepted for the first time")                               \
  X(rx_ce_marks, "Data packets that arrived with a congestion mark")                             \
  X(rx_needed_retransmits, "Retransmissions received whose data was missing")                    \
  X(rx_spurious_retransmits, "Retransmissions received whose data had already arrived")          \
  X(rx_needed_timeouts, "Of the needed retransmissions, those sent because of a timeout")        \
  X(rx_spurious_timeouts, "Of the spurious retransmissions, those sent because of a timeout")    \
  X(rx_duplicates, "Data packets dropped because their FSN had already arrived")                 \
  X(rx_out_of_window, "Data packets dropped because their FSN was too far ahead")                \
  X(rx_repeated_posns, "Data packets not placed because their message already had that POSN")    \
  X(rx_msn_out_of_range, "Data packets refused because their MSN cannot be tracked")             \
  X(rx_unmatched_responses, "Read or atomic responses dropped because they match no request")    \
  X(rx_forbidden_empty, "Writes discarded for having no payload")                                \
  X(rx_acks, "Acknowledgments accepted, BRNRs included")                                         \
  X(rx_brnr_bits, "Packets that the peer refused with a BRNR")                                   \
  X(rx_hrnr, "HRNRs received")                                                                   \
  X(rx_rnr_cancels, "RNR-Cancels that ended a hold")                                             \
  X(rx_nak_flow_unsupported, "NAKs received for a flow beyond the peer's limit")                 \
  X(rx_nak_invalid_request, "NAKs received for an invalid request")                              \
  X(rx_nak_access_error, "NAKs received for a wrong key, range or permission")                   \
  X(rx_nak_operational_error, "NAKs received for an operational error, or with an unknown code") \
  X(rx_acks_unsent_fsn, "Acknowledgments discarded for naming an FSN that was never sent")       \
  X(rx_acks_unsent_msn, "Acknowledgments discarded for naming an MSN that was never sent")       \
  X(rx_acks_inverted, "Acknowledgments discarded because MaxFSN was before CumulativeFSN")       \
  X(rx_acks_too_old, "Acknowledgments discarded for their age, or as older than the connection") \
  X(rx_acks_stale, "Acknowledgments discarded because all that they name was settled")           \
  X(rx_bad_mcrc, "Packets discarded for a wrong mCRC")                                           \
  X(rx_too_short, "Packets discarded for being shorter than their headers and padding")          \
  X(rx_long_echoes, "Echo requests discarded for a payload beyond the MTU")                      \
  X(rx_wrong_version, "Packets discarded for their version")                                     \
  X(rx_foreign_transport, "Packets discarded because they are not MetaRoCE")                     \
  X(rx_unknown_opcode, "Packets with a reserved opcode or control type")                         \
  X(rx_unknown_qp, "Packets for a QP that does not exist or is not connected")                   \
  X(rx_unknown_tag, "Data packets refused because their tag does not exist or is not ready")     \
  X(rx_source_qp_mismatch, "Packets discarded because they came from the wrong QP")              \
  X(tx_ud_packets, "UD packets sent")                                                            \
  X(rx_ud_packets, "UD packets delivered")                                                       \
  X(rx_ud_malformed, "RoCE packets discarded because they are not well-formed UD sends")         \
  X(rx_ud_bad_icrc, "UD packets discarded for a wrong ICRC")                                     \
  X(rx_ud_unknown_qp, "UD packets discarded because no such QP is ready on that plane")          \
  X(rx_ud_wrong_key, "UD packets discarded for their Q_Key or P_Key")                            \
  X(rx_ud_no_receive, "UD packets discarded for want of a receive, or of room in a batch")       \
  X(rx_ud_too_long, "UD packets discarded because they did not fit the receive after its GRH")   \
  X(entropy_changes, "Times that a flow changed its source port")                                \
  X(plane_failovers, "Times that a flow was moved off an unusable plane")                        \
  X(qwnd_min_reached, "Reductions that QWND_min prevented")                                      \
  X(qwnd_max_reached, "Increases that QWND_max prevented")                                       \
  X(hint_reductions, "Packets of window given up to a receiver's hint")                          \
  X(hint_closed_flows, "Flows whose window a receiver's hint took to zero")                      \
  X(memory_faults, "Copies to or from a program's memory that failed")                           \
  X(client_stalls, "Times that a program's copies fell 20 ms behind")                            \
  X(spilled_packets, "Packets moved to the heap because late copies held too many buffers")      \
  X(queue_failures, "Times that a QP or tag entered the error state other than by request")

/// What one engine has counted since it began.
struct Counters {
#define BRAID_DECLARE(name, meaning) uint64_t name = 0;
  BRAID_COUNTERS(BRAID_DECLARE)
#undef BRAID_DECLARE

  /// Element i counts round trips of 2^(i-1) ns up to 2^i ns.
  std::array<uint64_t, 33> rtt_histogram{};

  /// Defined by the congestion-control algorithm (6.2.3).
  std::array<uint64_t, 64> algorithm{};
};

struct CounterInfo {
  std::string_view name;
  std::string_view meaning;
  uint64_t Counters::* value;
};

#define BRAID_DESCRIBE(name, meaning) CounterInfo{#name, meaning, &Counters::name},
inline constexpr std::array kCounterInfo{BRAID_COUNTERS(BRAID_DESCRIBE)};
#undef BRAID_DESCRIBE

}  // namespace braid
