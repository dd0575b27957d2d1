#include "transport/qp/sender.h"

#include <algorithm>

#include "transport/message/packetizer.h"

namespace braid {
namespace {

// A flow asks for about this many acknowledgments in each round trip. Hosts that batch start their
// flows with long bursts, and would gain nothing from hearing of a part of one.
uint32_t acks_per_window(const Profile& profile) { return profile.fast_start_burst >= 16 ? 2 : 4; }

// None, unless each lane is left with an ordinary flow.
uint32_t short_flows_among(uint32_t flows, const Peer& peer) {
  const size_t wanted = peer.profile->short_classes.size() * peer.paths.size();
  return wanted + peer.paths.size() <= flows ? wanted : 0;
}

uint32_t mix(uint32_t local_qp, uint32_t remote_qp, uint32_t seed) {
  const uint64_t joined = (uint64_t{local_qp} << 32 | remote_qp) ^ seed;
  const uint64_t once = joined * 0x9e3779b97f4a7c15;
  return ((once ^ once >> 32) * 0xd6e8feb86659fd93) >> 32;
}

}  // namespace

Sender::Sender(uint32_t local_qp, const Peer& peer, TagSet& tags, TagOwner& qp,
               EngineContext& context)
    : tags_(tags),
      qp_(qp),
      context_(context),
      profile_(*peer.profile),
      local_qp_(local_qp),
      remote_qp_(peer.qp_number),
      data_dscp_(peer.dscp.value_or(profile_.data_dscp)),
      host_(context.join(peer.paths.front().peer)),
      lanes_(*this, peer.paths, mix(local_qp, peer.qp_number, context.settings.seed), profile_),
      flow_limit_(std::min(profile_.tx_flows, peer.max_flows)),
      short_flows_(short_flows_among(flow_limit_, peer)),
      flows_tried_(short_flows_),
      window_(profile_, peer.mtu, *this, context.counters),
      recovery_(profile_, window_.rtt(), host_.throttle) {
  lanes_.on_local_planes(context.ready_planes);
  recovery_.set_first_probers(short_flows_ + 1);
  if (profile_.prompt_worker) ++context_.prompt_qps;
}

Sender::~Sender() {
  if (profile_.prompt_worker) --context_.prompt_qps;
  for (TxFlow* flow : flows_) context_.tx_flows.release(flow);
  context_.leave(lanes_.all().front().path.peer);
}

void Sender::set_patience(Nanos timeout, uint8_t retry_count) {
  peer_watch_.set_patience(timeout * (retry_count + 1));
  if (timeout > 0ns) recovery_.limit_initial_rto(timeout);
}

void Sender::wake() {
  const std::span<Lane> lanes = lanes_.all();
  for (size_t i = 0; i < lanes.size(); ++i) {
    Lane& lane = lanes_.home_of(i);
    const bool may_start = window_.was_in_fast_start() || outstanding_ == 0 || short_flows_ > 0;
    if (!lane.open.empty() || !lane.resending.empty() || (lane.usable && may_start)) schedule(lane);
  }
}

// A turn that a small window has interrupted goes on at once, while both ends still have the QP in
// their caches. Among thousands of QPs, the back of the line is a long way off.
void Sender::schedule(Lane& lane) {
  if (profile_.shortest_first) {
    rank(lane);
    return;
  }
  if (lane.ready_link.linked()) return;
  List<Lane>& line = context_.planes[lane.path.plane].lanes;
  lane.turn_packets > 0 ? line.push_front(lane.ready_link) : line.push_back(lane.ready_link);
}

TxFlow& Sender::flow_at(uint32_t id) {
  while (flows_.size() <= id) {
    TxFlow* flow = context_.tx_flows.acquire(flows_.size(), context_.sent_packets);
    flow->source_port = context_.entropy.next();
    flow->lane = &lanes_.place(*flow);
    flow->dscp = data_dscp_;
    if (flow->id < short_flows_) set_aside(*flow);
    flows_.push_back(flow);
  }
  return *flows_[id];
}

TxFlow* Sender::activate_flow() {
  if (flows_.size() < short_flows_) return &flow_at(short_flows_);
  const auto usable = std::span(flows_).first(std::min<size_t>(flows_.size(), flow_limit_));
  const auto found = std::ranges::find_if(usable, &TxFlow::is_inactive);
  if (found == usable.end()) return flows_.size() < flow_limit_ ? &flow_at(flows_.size()) : nullptr;
  TxFlow& flow = **found;
  flow.source_port = context_.entropy.next();
  flow.rtt = {};
  return &flow;
}

bool Sender::has_skipped_flows() {
  for (; flows_tried_ < std::min<size_t>(flows_.size(), flow_limit_); ++flows_tried_) {
    const TxFlow& flow = *flows_[flows_tried_];
    if (flow.window == 0 && flow.tracker.last_sent_at() == 0ns) return true;
  }
  return false;
}

void Sender::change_path(TxFlow& flow) {
  flow.source_port = context_.entropy.next();
  ++context_.counters.entropy_changes;
}

void Sender::enlist(TxFlow& flow) {
  Lane& lane = *flow.lane;
  if (flow.tracker.due() > 0) {
    lane.resending.enlist(flow.resend_link);
    schedule(lane);
  }
  if (!flow.is_open()) return;
  if (!flow.open_link.linked()) {
    lane.open.push_back(flow.open_link);
    ++lane.open_count;
  }
  if (tags_.any_ready()) schedule(lane);
}

void Sender::delist(TxFlow& flow) {
  if (flow.open_link.linked()) --flow.lane->open_count;
  flow.open_link.unlink();
}

OutboundMessage* Sender::write_packet(Lane& lane, Datagram& out, uint32_t rest_of_turn) {
  if (is_paced() || !qp_.has_batch_room()) return nullptr;
  OutboundMessage* message = lane.resending.empty() ? nullptr : write_retransmission(lane, out);
  if (message == nullptr) message = write_new(lane, out, rest_of_turn);
  if (message != nullptr) pace(out.size + context_.settings.framing_bytes);
  if (message == nullptr && qp_.backlog == 0) lane.turn_packets = 0;
  return message;
}

// A flow that may not resend now leaves the list; its next acknowledgment or timer brings it back.
OutboundMessage* Sender::write_retransmission(Lane& lane, Datagram& out) {
  while (TxFlow* flow = lane.resending.pop_front()) {
    Tracker& tracker = flow->tracker;
    // A lost packet's place in the window is its own, unless the window has shrunk meanwhile.
    const uint32_t window = std::max(flow->window + flow->short_window, 1);
    if (flow->forced == 0 && tracker.in_network() >= window) continue;
    SentPacket* packet = tracker.next_due([this](const SentPacket& each) {
      return !requests_held_ || is_response(each.message->operation);
    });
    if (packet == nullptr) {
      flow->forced = 0;
      watch(*flow);
      continue;
    }
    if (is_throttled(*flow, *packet->message, true)) {
      lane.resending.push_front(flow->resend_link);
      return nullptr;
    }

    tracker.resend(*packet, context_.now);
    flow->forced = std::min<uint32_t>(std::max(flow->forced - 1, 0), tracker.due());
    if (tracker.due() > 0) lane.resending.push_back(flow->resend_link);

    Counters& counters = context_.counters;
    ++counters.tx_retransmits;
    if (packet->last == Resend::kHole) ++counters.tx_sack_retransmits;
    if (packet->last == Resend::kProbe) ++counters.tx_tail_probes;
    if (packet->last == Resend::kTimeout) ++counters.tx_timeout_retransmits;
    if (packet->last != Resend::kHrnr) {
      window_.on_retransmission(*flow, packet->last == Resend::kTimeout);
    }
    write(*flow, *packet, true, out);
    watch(*flow);
    return packet->message;
  }
  return nullptr;
}

OutboundMessage* Sender::write_new(Lane& lane, Datagram& out, uint32_t rest_of_turn) {
  Tag* tag = tags_.next_ready(requests_held_);
  if (tag == nullptr) return nullptr;
  if (outstanding_ == 0) {
    window_.on_flight_begins(context_.now);
    if (qp_.reads == 0 || qp_.held_tags > 0) peer_watch_.restart(context_.now);
  }
  TxFlow* flow = profile_.shortest_first ? choose_by_urgency(lane, tag) : open_flow(lane);
  if (flow == nullptr) return nullptr;
  if (is_throttled(*flow, tag->next_message(requests_held_), false)) {
    enlist(*flow);  // Fast start may just have opened it.
    watch(*flow);
    return nullptr;
  }

  const Fragment fragment = tag->take_fragment(requests_held_);
  tags_.end_turn(*tag);
  const SentPacket& sent = flow->tracker.send(fragment, context_.now);
  ++outstanding_;

  // A packet may leave the asking to the next on its flow only if that is sure to follow soon: the
  // flow must come round again before the message ends or the QP loses its turn.
  const OutboundMessage& message = *fragment.message;
  const uint32_t rest_of_message = message.returned ? 0 : message.packets - fragment.posn - 1;
  const bool ack_request = !flow->is_open() || window_.was_in_fast_start() ||
                           host_.throttle.is_on() || rest_of_turn <= lane.open_count ||
                           rest_of_message <= lane.open_count * lanes_.usable_count() ||
                           ++flow->unrequested >= flow->window / acks_per_window(profile_) ||
                           !tag->has_fragment(requests_held_);
  const uint32_t payload_bytes = write(*flow, sent, ack_request, out);

  // A turn is an MTU's worth, so that a run of small messages shares one acknowledgment.
  lane.turn_bytes += payload_bytes + wire::kMaxOverheadBytes;
  if (lane.turn_bytes >= qp_.mtu || !flow->is_open()) {
    lane.turn_bytes = 0;
    delist(*flow);
    enlist(*flow);
  }
  if (flow->tracker.in_network() == 1) watch(*flow);
  if (lane_probe_interval_ > 0ns && context_.now >= next_lane_probe_at_) probe_lanes();
  return fragment.message;
}

TxFlow* Sender::open_flow(Lane& lane) {
  while (TxFlow* flow = lane.open.front()) {
    if (flow->is_open()) return flow;
    delist(*flow);
  }
  const bool starts = window_.in_fast_start(context_.now) || missed_first_flight(lane);
  return lane.usable && starts ? fast_start_flow(lane) : nullptr;
}

// A host that is held up between two planes' turns must not leave the whole window on the first.
bool Sender::missed_first_flight(const Lane& lane) const {
  const auto is_ahead = [&](const Lane& other) {
    return other.fast_start_packets > lane.fast_start_packets;
  };
  return !window_.rtt().known() && std::ranges::any_of(lanes_.all(), is_ahead);
}

// The lane's flows take a burst each, and then a packet each in turn (figure 6.3).
TxFlow* Sender::fast_start_flow(Lane& lane) {
  const uint32_t stride = lanes_.all().size();
  const uint32_t first = short_flows_ + lanes_.first_flow_of(lane);
  // A lane with no flow of its own may be standing in for the home of flow 0.
  if (first >= flow_limit_) return flow_at(0).lane == &lane ? widen(flow_at(0)) : nullptr;

  const uint32_t count = (flow_limit_ - first + stride - 1) / stride;
  if (window_.qwnd() == 0) {
    for (Lane& each : lanes_.all()) each.fast_start_step = each.fast_start_packets = 0;
  }
  // Lone packets keep to flow 0, or every QP's would take the plane that is served first.
  const bool needs_window = outstanding_ + qp_.backlog > std::max(window_.qwnd(), 1U);
  if (first != short_flows_ && !needs_window && lanes_.home_of(0).usable) return nullptr;
  // A port that takes a long burst must leave the other planes their part of the first flight.
  const uint32_t sharers = std::min(lanes_.usable_count(), flow_limit_);
  if (lane.fast_start_packets * sharers >= window_.fast_start_limit()) return nullptr;
  ++lane.fast_start_packets;
  TxFlow& flow = flow_at(first + lane.fast_start_step % count * stride);
  if (flow.window + 1U >= profile_.fast_start_burst) ++lane.fast_start_step;
  return widen(flow);
}

TxFlow* Sender::widen(TxFlow& flow) {
  if (flow.window >= profile_.fwnd_max) return nullptr;
  window_.widen_in_fast_start(flow);
  return flow.is_open() ? &flow : nullptr;
}

bool Sender::is_throttled(const TxFlow& flow, const OutboundMessage& message, bool retransmission) {
  const bool is_short = message.packets == 1 || flow.is_short();
  return profile_.throttle && !host_.throttle.admits(*this, retransmission, is_short);
}

bool Sender::is_paced() {
  if (context_.now >= next_send_at_) return false;
  context_.timers.arm_by(pace_timer_, next_send_at_);
  return true;
}

void Sender::pace(uint32_t bytes) {
  const float gbps = window_.rate_limit_gbps();
  if (gbps <= 0) return;
  const Nanos gap(static_cast<int64_t>(std::min(static_cast<float>(8 * bytes) / gbps, 1e9F)));
  // This makes up for timers and ports that run late, without allowing a real burst.
  const Nanos slack = std::max<Nanos>(1us, profile_.omega / 4);
  next_send_at_ = std::max(next_send_at_, context_.now - slack) + gap;
}

uint32_t Sender::desired_gbps() const {
  if (qp_.backlog < std::max(window_.qwnd(), 1U)) return 0;
  if (window_.was_in_fast_start() || !window_.rtt().known()) return context_.link_gbps;
  const uint64_t bits = uint64_t{window_.qwnd()} * 8 * qp_.mtu;
  return std::clamp<uint64_t>(bits / (window_.rtt().smoothed().count() + 1), 1,
                              std::max(context_.link_gbps, 1U));
}

uint32_t Sender::write(TxFlow& flow, const SentPacket& sent, bool ack_request, Datagram& out) {
  wire::DataPacket packet{.connection = {flow.id, remote_qp_, local_qp_},
                          .tag = sent.message->tag->number(),
                          .ack_request = ack_request,
                          .retransmission = sent.last != Resend::kNo,
                          .timeout = sent.last == Resend::kTimeout,
                          .fsn = sent.fsn,
                          .una = flow.tracker.una(),
                          .desired_gbps = desired_gbps(),
                          .timestamp = static_cast<uint32_t>(sent.sent_at.count())};
  const uint32_t payload_bytes = describe_fragment(sent.fragment(), qp_, packet);
  const size_t header_bytes = wire::encode_headers(packet, out.data);
  const MutableBytes payload(out.data + header_bytes, payload_bytes);
  std::fill_n(payload.end(), packet.padding, 0);
  out.size = header_bytes + payload_bytes + packet.padding;
  gather(sent.fragment(), payload, qp_, context_.mrs);
  out.envelope = {flow.lane->path.peer, flow.source_port, flow.dscp};
  qp_.batches->open_batch().add(out, sent.message);
  if (ack_request) flow.unrequested = 0;
  ++context_.counters.tx_data_packets;
  context_.counters.tx_payload_bytes += payload_bytes;
  sent_bytes_ += payload_bytes;
  return payload_bytes;
}

void Sender::abandon_doomed() {
  for (TxFlow* flow : flows_) {
    outstanding_ -= flow->tracker.outstanding();
    flow->tracker.abandon([](const SentPacket& packet) { return packet.message->is_doomed(); });
    outstanding_ += flow->tracker.outstanding();
    flow->forced = std::min<uint32_t>(flow->forced, flow->tracker.due());
    enlist(*flow);
    watch(*flow);
  }
  on_room_in_grant();
}

}  // namespace braid
