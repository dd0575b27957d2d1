// The measurements on Braid, made with the verbs as any program would.

#include <algorithm>
#include <array>

#include "drivers/os/format.h"
#include "perf/sweep/end/connection.h"
#include "perf/sweep/end/end.h"
#include "perf/sweep/end/payloads.h"

namespace braid::sweep {
namespace {

constexpr uint32_t kBatch = 32;
constexpr Nanos kLinkPollInterval = 1ms;

ibv_wr_opcode opcode_of(const Point& point) {
  if (point.operation == "send") return IBV_WR_SEND;
  return point.operation == "read" ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
}

// The two ends would otherwise lose packets in step.
Trial with_own_losses(Trial trial, bool is_target) {
  if (is_target) trial.seed = ~trial.seed;
  return trial;
}

/// One end's messages in one trial, numbered from 0 through all its phases.
class Traffic {
 public:
  // Spare receives cover the time that the target takes to post them again.
  Traffic(const Adapter& adapter, const Trial& chosen, bool is_target)
      : trial(chosen),
        opcode_(opcode_of(trial.point)),
        lands_here_(is_target != (opcode_ == IBV_WR_RDMA_READ)),
        payloads_(trial.depth() * (opcode_ == IBV_WR_SEND ? 2 : 1),
                  std::max(trial.point.size, trial.latency_size())),
        connection_(adapter, with_own_losses(trial, is_target), payloads_.slots(),
                    payloads_.memory_bytes()),
        is_done_(payloads_.slots()) {
    payloads_.fill(connection_.memory(), trial.seed);
    if (receives()) post_receives();
  }

  Connection& connection() { return connection_; }
  bool receives() const { return lands_here_ && opcode_ == IBV_WR_SEND; }
  uint64_t completed() const { return completed_; }

  /// Posts until `depth` have been posted since the oldest that is in flight.
  void fill_queue(uint32_t depth, uint32_t size) {
    while (posted_ - completed_ < depth) {
      // A list is for one QP.
      const uint32_t count =
          trial.point.qps > 1 ? 1 : std::min<uint64_t>(kBatch, depth - (posted_ - completed_));
      ibv_qp* qp = connection_.qp_of(posted_);
      for (uint32_t i = 0; i < count; ++i) {
        describe(posted_++, size, requests_[i], pieces_[i]);
        if (i > 0) requests_[i - 1].next = &requests_[i];
      }
      ibv_send_wr* bad = nullptr;
      require_success(ibv_post_send(qp, requests_.data(), &bad), "ibv_post_send");
    }
  }

  /// Returns how many messages have completed.
  uint32_t poll(uint32_t size) {
    std::array<ibv_wc, kBatch> completions;
    const int count = ibv_poll_cq(connection_.cq(), kBatch, completions.data());
    if (count < 0) throw std::runtime_error("ibv_poll_cq failed");
    for (const ibv_wc& completion : std::span(completions).first(count)) accept(completion, size);
    if (receives()) post_receives();
    return count;
  }

  /// Polls for a target, which may speak only when asked. `check` reports a failure.
  void poll_quietly(uint32_t size) {
    try {
      if (!failure_) poll(size);
    } catch (const TrialFailed&) {
      failure_ = std::current_exception();
    }
  }

  void drain(uint32_t size) { await(posted_, size); }

  /// Every byte of the messages that still have their slots.
  uint64_t check(uint64_t first, uint64_t end, uint32_t size) {
    if (failure_) std::rethrow_exception(failure_);
    if (!lands_here_) return 0;
    if (first > end || size > payloads_.slot_bytes()) throw std::runtime_error("nothing to check");
    if (receives()) await(end, size);
    first = end - std::min<uint64_t>(end - first, payloads_.slots());
    for (uint64_t message = first; message < end; ++message) payloads_.check(message, size);
    return (end - first) * size;
  }

  const Trial trial;

 private:
  void describe(uint64_t message, uint32_t size, ibv_send_wr& request, ibv_sge& piece) const {
    const size_t source = payloads_.source_of(message);
    const size_t slot = payloads_.slot_of(message);
    const bool is_inline = !lands_here_ && size <= Connection::kInlineBytes;
    piece = connection_.piece(lands_here_ ? slot : source, size);
    request = {.wr_id = message,
               .sg_list = &piece,
               .num_sge = 1,
               .opcode = opcode_,
               .send_flags = is_inline ? unsigned{IBV_SEND_INLINE} : 0U};
    request.wr.rdma = {connection_.peer_memory + (lands_here_ ? source : slot),
                       connection_.peer_key};
  }

  void post_receives() {
    for (; posted_ - completed_ < payloads_.slots(); ++posted_) {
      ibv_sge piece = connection_.piece(payloads_.slot_of(posted_), payloads_.slot_bytes());
      ibv_recv_wr request{.wr_id = posted_, .sg_list = &piece, .num_sge = 1};
      ibv_recv_wr* bad = nullptr;
      require_success(ibv_post_recv(connection_.qp_of(posted_), &request, &bad), "ibv_post_recv");
    }
  }

  void accept(const ibv_wc& completion, uint32_t size) {
    if (completion.status != IBV_WC_SUCCESS) {
      throw TrialFailed(Outcome::kQpFailed,
                        format("a completion failed: {}", ibv_wc_status_str(completion.status)));
    }
    const uint64_t message = completion.wr_id;
    if (!is_next_on_its_qp(message)) {
      throw std::runtime_error(format("message {} completed out of turn", message));
    }
    if (receives() && completion.byte_len != size) {
      throw std::runtime_error(
          format("message {} has {} bytes, not {}", message, completion.byte_len, size));
    }
    if (lands_here_) payloads_.spot_check(message, size, connection_.mtu_bytes());
    is_done_[message % is_done_.size()] = true;
    for (; is_done_[completed_ % is_done_.size()]; ++completed_) {
      is_done_[completed_ % is_done_.size()] = false;
    }
  }

  bool is_next_on_its_qp(uint64_t message) const {
    const uint32_t qps = trial.point.qps;
    return message >= completed_ && message < posted_ && !is_done_[message % is_done_.size()] &&
           (message < completed_ + qps || is_done_[(message - qps) % is_done_.size()]);
  }

  void await(uint64_t end, uint32_t size) {
    for (Watchdog watchdog(trial.method.timeout); completed_ < end;) watchdog.note(poll(size) > 0);
  }

  const ibv_wr_opcode opcode_;
  const bool lands_here_;
  Payloads payloads_;
  Connection connection_;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;     // Every earlier message has completed.
  std::vector<bool> is_done_;  // By slot, for the later ones, since QPs overtake each other.
  std::exception_ptr failure_;
  std::array<ibv_send_wr, kBatch> requests_{};
  std::array<ibv_sge, kBatch> pieces_{};
};

class VerbsEnd final : public End {
 public:
  explicit VerbsEnd(const std::string& device) : adapter_(device) {}

  Json describe() override { return adapter_.describe(); }

  Json open(const Trial& trial, bool is_target) override {
    return traffic_.emplace(adapter_, trial, is_target).connection().address();
  }

  void join(const Json& address) override { traffic_.value().connection().join(address); }

  void serve(uint32_t size, const Link& link) override {
    Traffic& traffic = traffic_.value();
    while (traffic.receives() && !link.has_input()) {
      for (const Nanos until = monotonic_now() + kLinkPollInterval; monotonic_now() < until;) {
        traffic.poll_quietly(size);
      }
    }
  }

  Json stream() override {
    return phase([](Traffic& traffic, const Trial& trial) {
      Meter meter(trial.method);
      for (Watchdog watchdog(trial.method.timeout); !meter.is_done();) {
        traffic.fill_queue(trial.depth(), trial.point.size);
        const uint64_t messages = traffic.poll(trial.point.size);
        meter.on_delivery(messages * trial.point.size);
        watchdog.note(messages > 0);
      }
      traffic.drain(trial.point.size);
      return meter.result();
    });
  }

  Json ping() override {
    return phase([](Traffic& traffic, const Trial& trial) {
      const auto exchange = [&] {
        traffic.fill_queue(1, trial.latency_size());
        traffic.drain(trial.latency_size());
      };
      return Json{{"latency", time_each(trial.method, exchange)}};
    });
  }

  Json round() override {
    return phase([](Traffic& traffic, const Trial& trial) {
      traffic.fill_queue(trial.depth(), trial.point.size);
      traffic.drain(trial.point.size);
      return Json::object();
    });
  }

  uint64_t check(uint64_t first, uint64_t end, uint32_t size) override {
    return traffic_.value().check(first, end, size);
  }

  Json close() override {
    Json report = traffic_.value().connection().report();
    traffic_.reset();
    return report;
  }

 private:
  Json phase(Json (*run)(Traffic&, const Trial&)) {
    Traffic& traffic = traffic_.value();
    const uint64_t first = traffic.completed();
    Json reply = run(traffic, traffic.trial);
    reply["first"] = first;
    reply["end"] = traffic.completed();
    return reply;
  }

  Adapter adapter_;
  std::optional<Traffic> traffic_;
};

}  // namespace

std::unique_ptr<End> make_verbs_end(const std::string& device) {
  return std::make_unique<VerbsEnd>(device);
}

}  // namespace braid::sweep
