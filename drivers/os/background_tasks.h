#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

namespace braid {

/// Runs tasks one after another, off the thread that owns this object. No thread exists while no
/// task does. The destructor waits for the tasks.
class BackgroundTasks {
 public:
  ~BackgroundTasks() {
    if (last_done_.valid()) last_done_.wait();
  }

  /// Returns at once, unless the system refuses a thread: the caller then runs the task itself.
  template <class Task>
  void start(Task task) {
    std::promise<void> done;
    std::future<void> earlier = std::exchange(last_done_, done.get_future());
    auto in_turn = [earlier = std::move(earlier), task = std::move(task),
                    done = std::move(done)]() mutable {
      if (earlier.valid()) earlier.wait();
      task();
      done.set_value();
    };
    // Shared, because a thread that cannot start destroys its function.
    const auto shared = std::make_shared<decltype(in_turn)>(std::move(in_turn));
    try {
      std::thread([shared] { (*shared)(); }).detach();
    } catch (const std::system_error&) {
      (*shared)();
    }
  }

  bool is_busy() const {
    return last_done_.valid() &&
           last_done_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  }

 private:
  std::future<void> last_done_;  // Not valid until a task has been started.
};

}  // namespace braid
