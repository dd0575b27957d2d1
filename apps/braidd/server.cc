#include "apps/braidd/server.h"

#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/braidd/reload.h"
#include "apps/braidd/status.h"

namespace braid::daemon {
namespace {

constexpr Nanos kWatchInterval = 500ms;

bool any_link_up(const std::vector<braid_plane_info>& planes) {
  return std::ranges::any_of(planes, &braid_plane_info::link_up);
}

}  // namespace

void Server::run(const StopSignals& signals, const Fd& owner) {
  for (const Listener& listener : listeners_) poller_.add(listener.fd());
  poller_.add(signals.fd());
  if (owner) poller_.add(owner.get());
  for (device::Device& device : node_.devices) poller_.add(device.management_qp().fd());
  for (Nanos check_at{}; !node_.retiring || !node_.clients.empty();) {
    if (monotonic_now() >= check_at) {
      keep_watch();
      check_at = monotonic_now() + kWatchInterval;
    }
    node_.connections.run_timers(monotonic_now());
    const Nanos wake_at = std::min(check_at, node_.connections.next_deadline());
    for (const epoll_event& event : poller_.wait(std::max(wake_at - monotonic_now(), 0ns))) {
      const int fd = event.data.fd;
      if (fd == owner.get()) return;
      if (fd == signals.fd()) {
        if (signals.take() != SIGHUP) return;
        reload();
        continue;
      }
      if (const auto listener = std::ranges::find(listeners_, fd, &Listener::fd);
          listener != listeners_.end()) {
        admit(*listener);
        continue;
      }
      if (receive_management(fd)) continue;
      const auto process = processes_.find(fd);
      Session& session = process != processes_.end() ? *process->second : *sessions_.at(fd);
      if (fd == session.socket() && session.serve()) continue;
      // The remaining events may name its descriptors. Those that still hold will come again.
      dismiss(session);
      break;
    }
  }
}

// A few at a time, so that a flood from the wire cannot keep clients waiting.
bool Server::receive_management(int fd) {
  constexpr int kAtOnce = 64;
  for (size_t index = 0; index < node_.devices.size(); ++index) {
    device::ManagementQp& qp = node_.devices[index].management_qp();
    if (qp.fd() != fd) continue;
    for (int left = kAtOnce; left > 0; --left) {
      const auto message = qp.receive();
      if (!message) break;
      node_.connections.on_message(index, message->source, message->payload(), monotonic_now());
    }
    return true;
  }
  return false;
}

void Server::reload() {
  sd_notify(0, "RELOADING=1");
  try {
    daemon::reload(node_);
  } catch (const std::runtime_error& error) {
    spdlog::error("nothing was reloaded: {}", error.what());
  }
  sd_notify(0, "READY=1");
}

// A call returns only when the worker has ended a pass, so one that is stuck silences the watchdog.
void Server::keep_watch() {
  for (device::Device& device : node_.devices) {
    for (device::Worker& worker : device.workers()) worker.call([] {});
  }
  sd_notifyf(0, "WATCHDOG=1\nSTATUS=%s; clients: %zu", node_.retiring ? "Retiring" : "Serving",
             node_.clients.size());
  report_link_changes();
  if (node_.metrics.is_on()) {
    node_.metrics.publish(status_of(node_, kAllDevices, [](uid_t /*user*/) { return false; }));
  }
}

void Server::admit(Listener& listener) {
  Fd socket = listener.accept();
  if (!socket) return;
  if (sessions_.size() >= kMaxSessions) {
    spdlog::warn("turned a client away: there are already {}", kMaxSessions);
    return;
  }
  report_link_changes();  // So that the client hears of every change from what it finds.
  const int fd = socket.get();
  Session& session =
      *(sessions_[fd] = std::make_unique<Session>(std::move(socket), node_, listener.for_jobs()));
  poller_.add(fd);
  if (session.process() < 0) return;
  poller_.add(session.process());
  processes_[session.process()] = &session;
}

void Server::dismiss(Session& session) {
  poller_.remove(session.socket());
  poller_.remove(session.process());
  processes_.erase(session.process());
  sessions_.erase(session.socket());
}

void Server::report_link_changes() {
  for (device::Device& device : node_.devices) {
    const std::vector<braid_plane_info> now = device.describe_planes();
    const std::vector<braid_plane_info> before = std::exchange(planes_[&device], now);
    for (size_t plane = 0; plane < now.size(); ++plane) {
      if (!before.empty() && before[plane].link_up == now[plane].link_up) continue;
      spdlog::info("{}:{}: the link is {}", device.settings().name, plane,
                   now[plane].link_up != 0 ? "up" : "down");
    }
    if (before.empty() || any_link_up(before) == any_link_up(now)) continue;
    for (const device::Client* client : node_.clients) {
      if (&client->device() != &device) continue;
      client->raise(any_link_up(now) ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    }
  }
}

}  // namespace braid::daemon
