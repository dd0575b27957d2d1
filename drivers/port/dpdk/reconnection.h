// Lets a vhost-user link survive a restart of the process at either end.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace braid::dpdk {

/// For the vhost end. DPDK will not listen where a killed process has left its socket.
void remove_stale_vhost_socket(const std::string& path);

/// Closes and reopens the virtio end once the vhost end is back, after every queue has released the
/// device. DPDK's own way, `server=1`, resets the rings under a worker that has been descheduled
/// for a millisecond.
class Reconnection {
 public:
  /// `reopen` runs on DPDK's interrupt thread, and is tried again if it returns false.
  Reconnection(std::string socket, uint32_t queues, std::function<bool()> reopen);
  ~Reconnection();

  /// Starts reconnecting. Called by the thread of a queue that holds the device.
  void begin();

  // These two are for the queue's thread, which may use the device only while the queue holds it.

  /// Releases the device if it is lost, and holds it again once it is back.
  void follow(uint16_t queue);
  bool is_held_by(uint16_t queue) const { return held_[queue] != 0; }

 private:
  static void on_alarm(void* self);
  bool try_to_reopen();

  const std::string socket_;
  const std::function<bool()> reopen_;
  bool listened_on_ = false;  // Whether the last try found a listener.

  std::mutex mutex_;
  bool lost_ = false;
  std::vector<uint8_t> held_;  // By queue.
};

}  // namespace braid::dpdk
