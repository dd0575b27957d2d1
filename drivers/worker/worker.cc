#include "drivers/worker/worker.h"

#include <algorithm>

#include "drivers/os/bare/prompt_wakeups.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"
#include "drivers/os/system.h"

namespace braid::device {
namespace {

constexpr uint32_t kDefaultGbps = 100;
constexpr Nanos kMaintenanceInterval = 100ms;

// QPs take turns in runs of packets. A copy from one program is far cheaper by the burst, and each
// turn ends with an acknowledgment for each of its flows.
constexpr uint32_t kTurnPackets = Port::kBurst;

// The most packets read from a port at once, leaving room for those that other workers hand over.
constexpr size_t kSharedBurst = std::min(Port::kBurst, Engine::kMaxBurst * 3 / 4);

// Timers wait for up to this many large bursts, since an unread acknowledgment may cancel them.
constexpr uint32_t kMaxBurstsBeforeTimers = 64;

// A short message waits for the rest of its burst, at each end and in each direction. Smaller
// bursts than this cost a transfer over a tenth of its rate.
constexpr size_t kPromptBurst = Port::kBurst / 2;

constexpr Nanos kShortestSleep = 5us;
constexpr Nanos kBackedUpPollInterval = 20us;
constexpr Nanos kShortestPollInterval = 20us;
constexpr Nanos kLongestPollInterval = 1ms;

/// A burst of that many packets suggests that more are on their way.
bool is_large(size_t burst) { return burst > Port::kBurst / 4; }

std::deque<Worker::Plane> planes_of(const DeviceSettings& settings, WorkerGroup& group,
                                    uint32_t worker) {
  std::deque<Worker::Plane> planes;
  for (SharedPort& shared : group.planes) {
    planes.emplace_back(shared, worker, settings.planes[planes.size()]);
  }
  return planes;
}

EngineSettings engine_settings(const DeviceSettings& settings,
                               const std::deque<Worker::Plane>& planes) {
  const Profile& profile = settings.profiles.front().profile;
  EngineSettings engine{.plane_gbps = {},
                        .capacity_gbps = settings.capacity_gbps,
                        .turn_packets = kTurnPackets,
                        .seed = secure_random(),
                        .ud_address = settings.planes.front().port.address.address,
                        .max_mtu = settings.max_mtu(),
                        .hrnr_backoff = settings.hrnr_backoff,
                        .ack_dscp = profile.ack_dscp,
                        .rx_flows = profile.rx_flows};
  for (const PlaneSettings& plane : settings.planes) {
    const uint32_t gbps =
        plane.gbps != 0 ? plane.gbps : planes[engine.plane_gbps.size()].port->facts.link_gbps;
    engine.plane_gbps.push_back(gbps != 0 ? gbps : kDefaultGbps);
  }
  return engine;
}

}  // namespace

Worker::Plane::Plane(SharedPort& shared, uint32_t worker, const PlaneSettings& settings)
    : port(shared.queues.at(worker).get()),
      impairment(*port, shared.bottleneck, settings.fault_seed + (uint64_t{worker} << 32)) {
  impairment.configure(settings.faults);
}

Worker::Worker(const DeviceSettings& settings, WorkerGroup& group, uint32_t index)
    : group_(group),
      wakeup_(group.wakeups[index]),
      index_(index),
      alone_(settings.workers == 1),
      cpu_(settings.cpus.empty() ? std::nullopt : std::optional(settings.cpus[index])),
      idle_(settings.idle, settings.shares_cores()),
      core_share_(secure_random()),
      planes_(planes_of(settings, group, index)),
      datapath_(engine_settings(settings, planes_), settings.planes.front().port.framing()),
      started_at_(monotonic_now()) {
  poller_.add(wakeup_.fd(), EPOLLIN | EPOLLET);
  for (size_t at = 0; at < planes_.size(); ++at) {
    Port& port = *planes_[at].port;
    if (port.wake_fd() >= 0) poller_.add(port.wake_fd(), EPOLLIN | EPOLLET);
    if (alone_) continue;
    planes_[at].handoff.emplace(group.planes[at].mesh, group.wakeups, index, port, handoffs_);
  }
  const std::string name = alone_ ? settings.name : format("{:.12}/{}", settings.name, index);
  thread_ = std::thread([this, name, idle = settings.idle] {
    own_thread_.adopt();
    name_this_thread(name);
    if (cpu_) pin_this_thread(*cpu_);
    if (idle == Idle::kAdaptive) ask_for_prompt_wakeups();
    run();
  });
}

Worker::~Worker() {
  call([this] { stopping_ = true; });
  thread_.join();
}

// Passes an exception back in `failure`, not in the future. The worker could free the future's
// exception, and ThreadSanitizer cannot see the reference count that makes that safe.
void Worker::call(absl::FunctionRef<void()> task) {
  assert(control_thread_.is_current());
  std::exception_ptr failure;
  std::packaged_task<void()> packaged([&] {
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
  });
  std::future<void> done = packaged.get_future();
  call_.store(&packaged, std::memory_order_release);
  wakeup_.wake();
  done.get();
  if (failure) std::rethrow_exception(failure);
}

void Worker::set_drained(uint8_t plane, bool drained) {
  engine().set_drained(plane, drained);
  limit_hints();
}

WorkerReport Worker::report() const {
  return {cpu_, busy_for_, busy_cpu_.total(), now() - started_at_, load.qps, handoffs_};
}

void Worker::run() {
  for (const Plane& plane : planes_) plane.port->attach_thread();
  Nanos pass_began{};
  for (bool busy = false; !stopping_;) {
    busy_cpu_.begin_pass();
    read_clock();
    if (busy) busy_for_ += now_ - pass_began;
    pass_began = now_;
    if (now_ >= maintain_at_) maintain();
    copier_wakers_.begin_pass(now_, idle_.may_poll(now_));
    busy = receive();
    if (!alone_) share_receive_rate();
    busy |= sources_.take_work(now_);
    busy |= datapath_.poll();
    if (full_bursts_ % kMaxBurstsBeforeTimers == 0) engine_.run_timers();
    for (size_t plane = 0; plane < planes_.size(); ++plane) busy |= transmit(plane);
    copier_wakers_.end_pass();
    busy |= copier_wakers_.has_stream();
    if (busy) idle_.on_traffic(now_);
    busy |= serve_call();
    const bool completed = sources_.wake_pollers();
    busy_cpu_.end_pass(busy);
    if (copier_wakers_.take_backlog() && idle_.shares_core()) std::this_thread::yield();
    if (completed && engine_.has_prompt_qps() && idle_.yields_freely(now_)) yield_core();

    if (busy) {
      idle_.on_work(now_);
      if (wakeups_on_) set_wakeups(false);
    } else {
      pass_time();
    }
  }
}

void Worker::read_clock() {
  now_ = monotonic_now();
  engine_.set_time(now_);
}

size_t Worker::burst_limit() const {
  return engine_.has_prompt_qps() ? kPromptBurst : Port::kBurst;
}

bool Worker::receive() {
  size_t most = 0;
  for (size_t index = 0; index < planes_.size(); ++index) {
    Plane& plane = planes_[index];
    const size_t room = std::min(burst_limit(), plane.handoff ? kSharedBurst : Port::kBurst);
    size_t count = plane.port->receive(std::span(arrivals_).first(room), now_);
    most = std::max(most, count);
    if (plane.handoff) count = plane.handoff->exchange(arrivals_, count);
    count = plane.impairment.impair(arrivals_, count, now_);
    const auto burst =
        std::span(arrivals_).first(plane.impairment.apply(qp_faults_, arrivals_, count, now_));
    if (!burst.empty()) {
      // A receive that was posted before these packets were sent must be found by them.
      sources_.take_all_work(now_);
      datapath_.receive(index, burst);
    }
    if (std::vector<Datagram>& spent = datapath_.spent(index); !spent.empty()) {
      plane.impairment.release(spent);
      spent.clear();
    }
    most = std::max(most, burst.size());
  }
  full_bursts_ = is_large(most) ? full_bursts_ + 1 : 0;
  if (full_bursts_ > 0) on_large_burst();
  return most > 0;
}

void Worker::share_receive_rate() {
  group_.rate_share.report(index_, engine_.active_senders());
  if (group_.rate_share.version() != rate_share_version_) limit_hints();
}

void Worker::limit_hints() {
  if (alone_) return;
  rate_share_version_ = group_.rate_share.version();
  engine_.limit_hints(group_.rate_share.gbps_for(index_, engine_.link_gbps()));
}

bool Worker::transmit(uint8_t index) {
  Plane& plane = planes_[index];
  std::vector<Datagram>& outgoing = datapath_.outgoing(index);
  if (outgoing.empty()) {
    if (!engine_.has_output(index)) {
      plane.backed_up = plane.port->flush(now_);
      return false;
    }
    const std::span<Datagram> buffers = plane.port->transmit_buffers(now_);
    plane.backed_up = buffers.empty();
    if (plane.backed_up) return false;
    report_memory_faults();
    read_clock();  // For the packets' timestamps.
    plane.port->take_buffers(
        datapath_.transmit(index, buffers.first(std::min(buffers.size(), burst_limit()))));
    if (outgoing.empty()) return true;
  }
  const size_t sent = plane.port->send(outgoing, now_);
  outgoing.erase(outgoing.begin(), outgoing.begin() + static_cast<ptrdiff_t>(sent));
  if (is_large(sent)) on_large_burst();
  plane.backed_up = sent == 0;
  return sent > 0;
}

void Worker::report_memory_faults() {
  const uint64_t faults = engine_.counters().memory_faults;
  if (std::exchange(memory_faults_, faults) != faults) sources_.on_memory_fault();
}

bool Worker::serve_call() {
  if (call_.load(std::memory_order_acquire) == nullptr) return false;
  // Moved here because the caller's copy ends as soon as the result is set.
  std::packaged_task<void()> task = std::move(*call_.exchange(nullptr));
  sources_.take_all_work(now_);
  control_thread_.act_for(std::move(task));
  return true;
}

void Worker::maintain() {
  maintain_at_ = now_ + kMaintenanceInterval;
  sources_.review();
  for (size_t index = 0; index < planes_.size(); ++index) {
    Plane& plane = planes_[index];
    const bool polled = plane.port->wake_fd() < 0;
    plane.link_up = plane.port->maintain(now_);
    if (polled && plane.port->wake_fd() >= 0) poller_.add(plane.port->wake_fd(), EPOLLIN | EPOLLET);
    engine_.set_link(index, plane.link_up);
  }
  limit_hints();
}

void Worker::on_large_burst() {
  idle_.on_large_burst(now_);
  if (!idle_.shares_core()) return;
  core_share_.on_large_burst();
  if (core_share_.is_due(now_) && core_share_.end_period(now_, thread_cpu_time()))
    leave_this_core();
}

void Worker::pass_time() {
  const bool backed_up = std::ranges::all_of(planes_, &Plane::backed_up);
  const IdlePolicy::Step step = idle_.after_empty_pass(now_, engine_.has_prompt_qps(), backed_up);
  if (step == IdlePolicy::Step::kPause) {
    std::this_thread::sleep_for(IdlePolicy::kPauseTime);
    core_share_.on_sleep(IdlePolicy::kPauseTime);
  }
  if (step == IdlePolicy::Step::kYield) yield_core();
  if (step == IdlePolicy::Step::kSleep) rest();
}

void Worker::yield_core() {
  if (idle_.yields_freely(now_)) {
    idle_.on_yield(now_, braid::yield_core(IdlePolicy::kLongestYield));
  } else {
    std::this_thread::yield();
  }
}

// The worker sleeps only after a whole pass has found nothing with the wake-ups already on.
void Worker::rest() {
  copier_wakers_.stop_waiting();
  if (!wakeups_on_) {
    set_wakeups(true);
    return;
  }
  const Nanos time_left = next_deadline() - now_;
  const bool copier_may_wait = copier_wakers_.take_woken() && idle_.shares_core();
  if (time_left < kShortestSleep || !sources_.prepare_to_sleep()) {
    // A run of near deadlines must not keep a copier from the core for a whole time slice.
    if (copier_may_wait) std::this_thread::yield();
    return;
  }
  const std::span<const epoll_event> events = poller_.wait(time_left);
  set_wakeups(false);
  const Nanos woke_at = monotonic_now();
  core_share_.on_sleep(woke_at - now_);
  sources_.unpark(events, woke_at);
}

void Worker::set_wakeups(bool on) {
  wakeups_on_ = on;
  wakeup_.set_asleep(on);
  for (const Plane& plane : planes_) plane.port->set_wakeups(on);
  sources_.set_asleep(on);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

Nanos Worker::next_deadline() {
  Nanos deadline = std::min(maintain_at_, engine_.next_deadline());
  // A sender that has fallen silent must not go on counting against the other workers'.
  if (!alone_ && engine_.active_senders() > 0) {
    deadline = std::min(deadline, now_ + FairShare::kSilence);
  }
  for (const Plane& plane : planes_) {
    deadline = std::min(deadline, plane.impairment.next_deadline());
    if (plane.backed_up) deadline = std::min(deadline, now_ + kBackedUpPollInterval);
    if (plane.port->wake_fd() < 0) {
      const Nanos quiet = idle_.quiet_for(now_);
      deadline = std::min(
          deadline, now_ + std::clamp(quiet / 8, kShortestPollInterval, kLongestPollInterval));
    }
  }
  return deadline;
}

}  // namespace braid::device
