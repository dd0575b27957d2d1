// RoCEv2: reliable connections with go-back-N, each on one path and paced by DCQCN. PFC is the
// links' business.

#include <algorithm>
#include <cmath>
#include <deque>

#include "perf/sim/rivals/go_back_n.h"

namespace braid::sim {
namespace {

// The base transport header and the invariant CRC; an acknowledgment has four bytes more.
constexpr uint32_t kOverheadBytes = kFramingBytes + 12 + 4;
constexpr uint32_t kControlBytes = kOverheadBytes + 4;

/// The sender's half of DCQCN.
class RateControl {
 public:
  RateControl(const DcqcnParameters& parameters, double line_gbps, EventQueue& events)
      : parameters_(parameters),
        events_(events),
        line_gbps_(line_gbps),
        gbps_(line_gbps),
        target_gbps_(line_gbps),
        timer_(events, [this] {
          ++periods_;
          increase();
          if (is_limiting()) timer_.set_after(parameters_.increase_period);
        }) {}

  double gbps() const { return gbps_; }
  bool is_limiting() const { return gbps_ < line_gbps_; }

  void on_cnp() {
    // Alpha is read only here, so the quiet periods since the last cut are applied at once.
    const int64_t quiet = cut_at_ ? (events_.now() - *cut_at_) / parameters_.alpha_period : 0;
    alpha_ *= std::pow(1 - parameters_.gain, quiet);
    if (parameters_.clamp_target || periods_ + byte_rounds_ > 0) target_gbps_ = gbps_;
    gbps_ = std::max(gbps_ * (1 - alpha_ / 2), std::min(parameters_.min_gbps, line_gbps_));
    alpha_ += parameters_.gain * (1 - alpha_);
    cut_at_ = events_.now();
    periods_ = byte_rounds_ = bytes_ = 0;
    timer_.set_after(parameters_.increase_period);
  }

  void on_sent(uint32_t bytes) {
    bytes_ += bytes;
    if (parameters_.byte_counter == 0 || bytes_ < parameters_.byte_counter) return;
    bytes_ = 0;
    ++byte_rounds_;
    increase();
  }

 private:
  // With no byte counter, one additive step comes before the hyper ones.
  void increase() {
    const uint64_t rounds = parameters_.byte_counter > 0 ? byte_rounds_ : periods_ - 1;
    if (std::min(periods_, rounds) > parameters_.fast_steps) {
      target_gbps_ += parameters_.hyper_gbps;
    } else if (std::max(periods_, rounds) > parameters_.fast_steps) {
      target_gbps_ += parameters_.additive_gbps;
    }
    target_gbps_ = std::min(target_gbps_, line_gbps_);
    gbps_ = (gbps_ + target_gbps_) / 2;
    if (gbps_ > 0.9999 * line_gbps_) gbps_ = line_gbps_;
  }

  const DcqcnParameters& parameters_;
  EventQueue& events_;
  const double line_gbps_;
  double gbps_;
  double target_gbps_;
  double alpha_ = 1;
  std::optional<Nanos> cut_at_;

  // Since then.
  uint64_t periods_ = 0;
  uint64_t byte_rounds_ = 0;
  uint64_t bytes_ = 0;
  Timer timer_;
};

class RoceQp final : public GoBackN {
 public:
  RoceQp(Model& model, ConnectionId connection, Route route, const Scenario& scenario)
      : GoBackN(model, connection, route,
                {scenario.transport.roce.timeout, scenario.transport.roce.window_bytes,
                 scenario.transport.roce.ack_every}),
        parameters_(scenario.transport.roce),
        rate_(parameters_.dcqcn, scenario.fabric.host_gbps, model.events),
        pacer_(model.events, [this] { wake(); }) {}

  double gbps() const { return rate_.gbps(); }

 private:
  enum OwnKind : uint8_t { kCnp = kFirstOwnKind };

  bool transmit() override {
    const Picos now = model_.now();
    if (now < send_at_) {
      pacer_.set(std::chrono::ceil<Nanos>(send_at_));
      return false;
    }
    const uint32_t bytes = send_next();
    if (bytes == 0) return false;
    if (!rate_.is_limiting()) return true;
    // A packet that had to wait for the port does not hold back the next.
    const Picos gap = time_to_send(model_.wire_bytes(bytes), rate_.gbps());
    send_at_ = std::max(send_at_, now - gap) + gap;
    rate_.on_sent(bytes);
    return true;
  }

  void receive(const Header& header, bool marked) override {
    if (header.kind == kCnp) return rate_.on_cnp();
    if (marked && parameters_.use_dcqcn && model_.now() >= next_cnp_at_) {
      next_cnp_at_ = model_.now() + parameters_.dcqcn.cnp_interval;
      tell_sender({.kind = kCnp});
    }
    handle(header);
  }

  const RoceParameters& parameters_;
  RateControl rate_;
  Picos send_at_{};
  Timer pacer_;
  Nanos next_cnp_at_{};  // The receiver's.
};

class Roce final : public Model {
 public:
  Roce(const Scenario& scenario, Fabric& fabric, Application& application)
      : Model(scenario, fabric, application, kOverheadBytes, kControlBytes),
        scenario_(scenario),
        width_(scenario.transport.roce.qps) {}

  void connect(Pair hosts) override {
    const ConnectionId id = add_connection();
    for (uint32_t i = 0; i < width_; ++i) qps_.emplace_back(*this, id, new_route(hosts), scenario_);
  }

  // Equal stripes of whole packets. Messages too short for every QP take them in turn.
  void send(ConnectionId connection, uint32_t bytes) override {
    const uint64_t packets = packets_of(bytes);
    const uint32_t stripes = std::min<uint64_t>(width_, packets);
    const uint64_t message = add_message(connection, stripes);
    const auto start_of = [&](uint64_t stripe) {
      return std::min<uint64_t>(bytes, packets * stripe / stripes * mtu);
    };
    for (uint32_t i = 0; i < stripes; ++i) {
      qps_[connection * width_ + (message + i) % width_].post(message,
                                                              start_of(i + 1) - start_of(i));
    }
  }

  // What its rates allow in a base round trip.
  uint32_t window(ConnectionId connection) const override {
    double gbps = 0;
    for (uint32_t i = 0; i < width_; ++i) gbps += qps_[connection * width_ + i].gbps();
    return std::lround(gbps * static_cast<double>(scenario_.fabric.round_trip.count()) / 8 /
                       wire_bytes(mtu));
  }

 private:
  const Scenario& scenario_;
  const uint32_t width_;
  std::deque<RoceQp> qps_;  // Those of a connection come together.
};

}  // namespace

std::unique_ptr<Transport> make_roce(const Scenario& scenario, Fabric& fabric,
                                     Application& application) {
  return std::make_unique<Roce>(scenario, fabric, application);
}

}  // namespace braid::sim
