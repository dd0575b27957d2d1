// What lets a vhost-user link outlive the process at either of its ends.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace braid::dpdk {

/// For the vhost end. DPDK will not listen where a killed process has left its socket.
void remove_stale_vhost_socket(const std::string& path);

/// For the virtio end, which has to be closed and opened afresh once the vhost end is back. DPDK's
/// own way, `server=1`, resets the rings under any worker that has lost its core for a millisecond.
/// Here every queue lets go of the device first.
class Reconnection {
 public:
  /// `reopen` runs on DPDK's interrupt thread, and is tried again if it returns false.
  Reconnection(std::string socket, uint32_t queues, std::function<bool()> reopen);
  Reconnection(const Reconnection&) = delete;
  Reconnection& operator=(const Reconnection&) = delete;
  ~Reconnection();

  /// The link has gone down. For the thread of a queue that holds the device.
  void begin();

  // These two are for that queue's thread, which may touch the device only while it holds it.

  /// Lets go of a device that is lost, or takes hold of one that is back.
  void follow(uint16_t queue);
  bool is_held_by(uint16_t queue) const { return held_[queue] != 0; }

 private:
  static void on_alarm(void* self);
  bool try_to_reopen();

  const std::string socket_;
  const std::function<bool()> reopen_;
  bool listened_on_ = false;  // At the last try.

  std::mutex mutex_;
  bool lost_ = false;
  std::vector<uint8_t> held_;  // By queue.
};

}  // namespace braid::dpdk
