#include "drivers/port/dpdk/reconnection.h"

#include <rte_alarm.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

#include "drivers/channel/socket.h"

namespace braid::dpdk {
namespace {

constexpr uint64_t kRetryMicroseconds = 50'000;

/// Zero when somebody listens there, and otherwise an errno.
int try_connect(const std::string& path) {
  const Fd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const sockaddr_un address = channel::address_of(path.c_str());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  return connect(probe.get(), generic, sizeof address) == 0 ? 0 : errno;
}

}  // namespace

void remove_stale_vhost_socket(const std::string& path) {
  std::error_code absent;
  if (std::filesystem::is_socket(path, absent) && try_connect(path) == ECONNREFUSED)
    unlink(path.c_str());
}

Reconnection::Reconnection(std::string socket, uint32_t queues, std::function<bool()> reopen)
    : socket_(std::move(socket)), reopen_(std::move(reopen)), held_(queues, 1) {}

Reconnection::~Reconnection() { rte_eal_alarm_cancel(on_alarm, this); }

void Reconnection::begin() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(lost_, true)) rte_eal_alarm_set(kRetryMicroseconds, on_alarm, this);
}

void Reconnection::follow(uint16_t queue) {
  const std::lock_guard lock(mutex_);
  held_[queue] = lost_ ? 0 : 1;
}

void Reconnection::on_alarm(void* self) {
  if (!static_cast<Reconnection*>(self)->try_to_reopen()) {
    rte_eal_alarm_set(kRetryMicroseconds, on_alarm, self);
  }
}

// Reopens only after two tries in a row have found a listener. The vhost end listens before its
// port has started, and the virtio driver's own alarms, which use the old device, must run first.
bool Reconnection::try_to_reopen() {
  if (const std::lock_guard lock(mutex_); std::ranges::count(held_, 1) > 0) return false;
  const bool listened_before = std::exchange(listened_on_, try_connect(socket_) == 0);
  if (!listened_before || !listened_on_) return false;
  listened_on_ = false;
  if (!reopen_()) return false;
  const std::lock_guard lock(mutex_);
  lost_ = false;
  return true;
}

}  // namespace braid::dpdk
