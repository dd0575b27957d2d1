// TTPoE: links that open and close in two packets, a fixed window, and replay from the first loss.

#include <algorithm>
#include <deque>

#include "perf/sim/rivals/go_back_n.h"

namespace braid::sim {
namespace {

// Preamble, 60 bytes of headers from the MAC addresses on, frame check sequence and gap.
constexpr uint32_t kControlBytes = 8 + 60 + 4 + 12;
constexpr uint32_t kOverheadBytes = kControlBytes + 16;  // With the NOC header.

class TtpLink final : public GoBackN {
 public:
  TtpLink(Model& model, ConnectionId connection, Route route, const TtpoeParameters& parameters)
      : GoBackN(model, connection, route, {parameters.timeout, parameters.window_bytes, 1}),
        parameters_(parameters),
        handshake_timer_(model.events, [this] { request(); }),
        idle_timer_(model.events, [this] { begin(State::kCloseSent); }) {}

  void send(uint64_t message, uint32_t bytes) {
    idle_timer_.cancel();
    post(message, bytes);
    if (state_ == State::kClosed) begin(State::kOpenSent);
  }

 private:
  enum OwnKind : uint8_t { kOpen = kFirstOwnKind, kOpenAck, kClose, kCloseAck };
  enum class State : uint8_t { kClosed, kOpenSent, kOpen, kCloseSent };

  void begin(State state) {
    state_ = state;
    ++handshake_;
    request();
  }

  void request() {
    tell_receiver({.kind = state_ == State::kOpenSent ? kOpen : kClose, .serial = handshake_});
    handshake_timer_.set_after(parameters_.timeout);
  }

  void on_answer(const Header& header) {
    if (header.serial != handshake_ || !handshake_timer_.is_set()) return;
    handshake_timer_.cancel();
    state_ = header.kind == kOpenAck ? State::kOpen : State::kClosed;
    if (!is_drained()) state_ == State::kOpen ? wake() : begin(State::kOpenSent);
  }

  bool transmit() override { return state_ == State::kOpen && send_next() > 0; }

  // A receiver always has a free slot, and a link closes only when drained, so none refuses.
  void receive(const Header& header, bool /*marked*/) override {
    switch (header.kind) {
      case kOpen:
        return tell_sender({.kind = kOpenAck, .serial = header.serial});
      case kClose:
        return tell_sender({.kind = kCloseAck, .serial = header.serial});
      case kOpenAck:
      case kCloseAck:
        return on_answer(header);
      default:
        handle(header);
        if (state_ == State::kOpen && is_drained() && !idle_timer_.is_set())
          idle_timer_.set_after(parameters_.linger);
    }
  }

  const TtpoeParameters& parameters_;
  State state_ = State::kClosed;
  uint64_t handshake_ = 0;  // Tells a late answer from the one that is awaited.
  Timer handshake_timer_;
  Timer idle_timer_;
};

class Ttpoe final : public Model {
 public:
  Ttpoe(const Scenario& scenario, Fabric& fabric, Application& application)
      : Model(scenario, fabric, application, kOverheadBytes, kControlBytes),
        parameters_(scenario.transport.ttpoe) {}

  void connect(Pair hosts) override {
    links_.emplace_back(*this, add_connection(), new_route(hosts), parameters_);
  }

  void send(ConnectionId connection, uint32_t bytes) override {
    links_[connection].send(add_message(connection, 1), bytes);
  }

  uint32_t window(ConnectionId /*connection*/) const override {
    return std::max<uint64_t>(1, parameters_.window_bytes / mtu);
  }

 private:
  const TtpoeParameters& parameters_;
  std::deque<TtpLink> links_;
};

}  // namespace

std::unique_ptr<Transport> make_ttpoe(const Scenario& scenario, Fabric& fabric,
                                      Application& application) {
  return std::make_unique<Ttpoe>(scenario, fabric, application);
}

}  // namespace braid::sim
