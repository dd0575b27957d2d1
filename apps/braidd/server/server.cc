#include "apps/braidd/server/server.h"

#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/braidd/admin/status.h"
#include "apps/braidd/reload.h"

namespace braid::daemon {
namespace {

constexpr Nanos kWatchInterval = 500ms;

// Of connections, or messages from the wire, so that a flood cannot keep clients waiting.
constexpr int kAtOnce = 64;

bool any_link_up(const std::vector<braid_plane_info>& planes) {
  return std::ranges::any_of(planes, &braid_plane_info::link_up);
}

}  // namespace

void Server::run(const StopSignals& signals, const Fd& owner) {
  for (const Listener& listener : listeners_) poller_.add(listener.fd());
  poller_.add(signals.fd());
  if (owner) poller_.add(owner.get());
  for (device::Device& device : node_.devices) {
    poller_.add(device.management_qp().fd());
    poller_.add(device.event_flusher().fd());
  }
  for (Nanos check_at{}; !node_.retiring || !node_.clients.empty();) {
    if (monotonic_now() >= check_at) {
      keep_watch();
      check_at = monotonic_now() + kWatchInterval;
    }
    node_.connections.run_timers(monotonic_now());
    for (device::Device& device : node_.devices) device.management_qp().flush();
    const Nanos wake_at = std::min(check_at, node_.connections.next_deadline());
    const auto events =
        poller_.wait(queues_.empty() ? std::max(wake_at - monotonic_now(), 0ns) : 0ns);
    interruptions_.set(!events.empty() || !queues_.empty());
    for (const epoll_event& event : events) {
      const int fd = event.data.fd;
      if (fd == owner.get()) return;
      if (fd != signals.fd()) {
        on_readable(fd);
      } else if (signals.take() == SIGHUP) {
        reload();
      } else {
        return;
      }
    }
    serve_each_user();
  }
}

void Server::on_readable(int fd) {
  if (const auto seat = seats_.find(fd); seat != seats_.end()) {
    enqueue(seat->second);
  } else if (const auto process = processes_.find(fd); process != processes_.end()) {
    process->second->abandoned = true;
    enqueue(*process->second);
  } else if (!serve_device(fd)) {
    admit(*std::ranges::find(listeners_, fd, &Listener::fd));
  }
}

void Server::enqueue(Seat& seat) {
  if (!std::exchange(seat.queued, true)) queues_[seat.session->user()].push_back(&seat);
}

void Server::serve_each_user() {
  for (auto next = queues_.begin(); next != queues_.end();) {
    std::deque<Seat*>& queue = next->second;
    Seat& seat = *queue.front();
    queue.pop_front();
    seat.queued = false;
    if (seat.abandoned || !seat.session->serve()) {
      dismiss(seat);
    } else if (await_readable(seat.session->socket(), 0ns)) {
      enqueue(seat);  // Its event came once for all that it had sent.
    }
    next = queue.empty() ? queues_.erase(next) : std::next(next);
  }
}

bool Server::serve_device(int fd) {
  for (size_t index = 0; index < node_.devices.size(); ++index) {
    device::Device& device = node_.devices[index];
    if (device.event_flusher().fd() == fd) {
      device.event_flusher().deliver();
      return true;
    }
    if (device.management_qp().fd() != fd) continue;
    for (int left = kAtOnce; left > 0; --left) {
      const auto message = device.management_qp().receive();
      if (!message) break;
      node_.connections.on_message(index, message->peer, message->payload(), monotonic_now());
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
  review_sessions();
  if (node_.metrics.is_on()) {
    node_.metrics.publish(status_of(node_, kAllDevices, [](uid_t /*user*/) { return false; }));
  }
}

void Server::review_sessions() {
  for (auto& [fd, seat] : seats_) {
    seat.abandoned = seat.abandoned || seat.session->is_abandoned();
    if (seat.abandoned) enqueue(seat);
  }
  if (!departed_.empty()) interruptions_.set(true);
  std::erase_if(departed_, [](const auto& session) { return !session->lingers(); });
  if (turned_away_ > 0) {
    spdlog::warn("connections turned away: {}; {}", std::exchange(turned_away_, 0), last_reason_);
  }
}

void Server::admit(Listener& listener) {
  report_link_changes();  // So that a client hears of every change from what it finds.
  for (int left = kAtOnce; left > 0; --left) {
    Fd socket = listener.accept();
    if (!socket) return;
    try {
      seat(std::move(socket), listener);
    } catch (const std::exception& error) {
      ++turned_away_;
      last_reason_ = error.what();
    }
  }
}

// If this throws, closing the session's descriptors takes them out of the poller.
void Server::seat(Fd socket, const Listener& listener) {
  const int fd = socket.get();
  auto session = std::make_unique<Session>(std::move(socket), node_, listener.for_jobs());
  const int process = session->process();
  poller_.add(fd, EPOLLIN | EPOLLET);
  if (process >= 0) poller_.add(process, EPOLLIN | EPOLLET);
  Seat& taken = seats_[fd] = {std::move(session)};
  if (process >= 0) processes_[process] = &taken;
}

void Server::dismiss(Seat& seat) {
  std::unique_ptr<Session> session = std::move(seat.session);
  poller_.remove(session->socket());
  poller_.remove(session->process());
  processes_.erase(session->process());
  seats_.erase(session->socket());
  session->end();
  if (session->lingers()) departed_.push_back(std::move(session));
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
