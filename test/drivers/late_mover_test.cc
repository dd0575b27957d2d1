// A worker and a real port, with a mover that makes its copies on another thread.

#include <gmock/gmock.h>

#include <condition_variable>
#include <thread>

#include "drivers/os/format.h"
#include "drivers/port/udp/udp_port.h"
#include "drivers/worker/worker.h"
#include "test/support/workload.h"

namespace braid::device {
namespace {

/// It wakes nobody, so its worker must spin.
class ThreadMover final : public Mover {
 public:
  void start(std::span<const Copy> copies) override {
    const std::lock_guard lock(mutex_);
    for (const Copy& copy : copies) queued_.push_back(&copy);
    changed_.notify_all();
  }

  Progress poll() override {
    const std::lock_guard lock(mutex_);
    return {std::exchange(made_, 0)};
  }

  void set_stalled(bool stalled) {
    const std::lock_guard lock(mutex_);
    stalled_ = stalled;
    changed_.notify_all();
  }

  void await_a_copy() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !queued_.empty(); });
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !stalled_ && !queued_.empty(); })) {
      const Copy& copy = *queued_.pop_front();
      auto* in_program = reinterpret_cast<uint8_t*>(copy.address);
      copy.kind == Copy::Kind::kLoad ? std::memcpy(copy.buffer, in_program, copy.length)
                                     : std::memcpy(in_program, copy.buffer, copy.length);
      ++made_;
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Ring<const Copy*> queued_;
  size_t made_ = 0;
  bool stalled_ = false;
  std::jthread thread_{std::bind_front(&ThreadMover::run, this)};
};

/// A client with one QP, connected to itself, that writes one half of its memory into the other.
class LoopClient final : private TagListener {
 public:
  static constexpr uint32_t kHalf = 4 << 20;

  LoopClient(Worker& worker, const DeviceSettings& device, uint32_t number)
      : batches(worker.batch_pool()), worker_(worker), number_(number) {
    test::fill_random(memory_, number);
    worker.call([&] {
      worker.engine().mrs().add(number, {.mover = &mover,
                                         .address = reinterpret_cast<uint64_t>(memory_.data()),
                                         .length = memory_.size(),
                                         .access = kLocalWrite | kRemoteWrite});
      qp_ = worker.engine().create_qp(number, 0, batches);
      Tag& tag = *qp_->add_tag(0, *this);
      tag.start_sending_at(0);
      tag.start_receiving_at(0);
      qp_->set_access(kRemoteWrite);
      const Path to_itself{0, device.planes[0].port.address.address};
      qp_->connect({number, 4096, {to_itself}, &device.profiles[0].profile});
    });
  }
  LoopClient(const LoopClient&) = delete;
  LoopClient& operator=(const LoopClient&) = delete;
  ~LoopClient() {
    for (bool idle = false; !idle;) {
      worker_.call([&] {
        idle = batches.is_idle();
        batches.set_paused(!idle);
        if (idle) worker_.engine().destroy_qp(*qp_);
      });
    }
  }

  /// For the worker's thread.
  void post_write() {
    const Sge source{0, kHalf, number_};
    qp_->tags().find(0)->post(SendRequest{.operation = Operation::kWrite,
                                          .rkey = number_,
                                          .remote_address = kHalf,
                                          .sges = {&source, 1}});
  }

  testing::AssertionResult await_write() {
    if (const Status status = ended_.get_future().get(); status != Status::kSuccess) {
      return testing::AssertionFailure() << describe(status);
    }
    return test::same_bytes(Bytes(memory_).last(kHalf), Bytes(memory_).first(kHalf));
  }

  ThreadMover mover;
  BatchQueue batches;

 private:
  void on_send_completion(const Completion& completion) override {
    ended_.set_value(completion.status);
  }
  void on_receive_completion(const Completion& /*completion*/) override {}
  void on_failure(const Failure& /*failure*/) override {}
  void on_receive_wanted(bool /*wanted*/) override {}

  Worker& worker_;
  const uint32_t number_;
  std::vector<uint8_t> memory_ = std::vector<uint8_t>(2 * kHalf);
  QueuePair* qp_ = nullptr;
  std::promise<Status> ended_;
};

class LateMoverOnAWorker : public testing::Test {
 protected:
  static std::vector<PortQueues> open(const PortSettings& port) {
    std::vector<PortQueues> ports;
    ports.push_back(udp::open_port(port));
    return ports;
  }

  const IpPrefix address =
      *IpPrefix::parse(format("127.253.{}.{}/8", getpid() % 256, 1 + getpid() / 256 % 254));
  const DeviceSettings settings{
      .name = "test",
      .idle = Idle::kSpin,
      .planes = {{.port = {.driver = Driver::kUdp, .address = address}}},
      .profiles = {{*builtin_profile("default", timing_of(Idle::kAdaptive))}}};
  WorkerGroup group{settings, open(settings.planes[0].port)};
  Worker worker{settings, group, 0};
  LoopClient client{worker, settings, 1};
};

TEST_F(LateMoverOnAWorker, CarriesAWriteBothWays) {
  worker.call([&] { client.post_write(); });
  EXPECT_TRUE(client.await_write());
}

TEST_F(LateMoverOnAWorker, OneThatIsStalledKeepsNeitherCallsNorOtherClientsWaiting) {
  LoopClient bystander(worker, settings, 2);
  client.mover.set_stalled(true);
  worker.call([&] { client.post_write(); });
  client.mover.await_a_copy();

  worker.call([&] { bystander.post_write(); });
  EXPECT_TRUE(bystander.await_write());
  worker.call([&] { EXPECT_FALSE(client.batches.is_idle()); });
  client.mover.set_stalled(false);
  EXPECT_TRUE(client.await_write());
}

}  // namespace
}  // namespace braid::device
