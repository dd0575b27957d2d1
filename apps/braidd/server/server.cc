#include "apps/braidd/server/server.h"

#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/braidd/admin/commands.h"
#include "apps/braidd/node/node.h"

namespace braid::daemon {
namespace {

constexpr Nanos kMaintenanceInterval = 500ms;

// The most connections, or MADs, that one event takes, so that a flood cannot keep clients waiting.
constexpr int kAtOnce = 64;

bool any_link_up(const std::vector<braid_plane_info>& planes) {
  return std::ranges::any_of(planes, &braid_plane_info::link_up);
}

}  // namespace

void Server::run(const StopSignals& signals, const Fd& owner) {
  for (Listener& listener : listeners_) watch(listener.fd(), EPOLLIN, [&] { accept(listener); });
  poller_.add(signals.fd());
  if (owner) poller_.add(owner.get());
  for (size_t index = 0; index < node_.devices.size(); ++index) {
    device::Device& device = node_.devices[index];
    watch(device.management_qp().fd(), EPOLLIN, [this, index] { receive_mads(index); });
    watch(device.event_flusher().fd(), EPOLLIN, [&device] { device.event_flusher().deliver(); });
  }
  for (Nanos maintain_at{}; !node_.retiring || !node_.clients.empty();) {
    if (monotonic_now() >= maintain_at) {
      maintain();
      maintain_at = monotonic_now() + kMaintenanceInterval;
    }
    node_.rdma_cm.run_timers(monotonic_now());
    for (device::Device& device : node_.devices) device.management_qp().flush();
    const Nanos wake_at = std::min(maintain_at, node_.rdma_cm.next_deadline());
    const auto events =
        poller_.wait(queues_.empty() ? std::max(wake_at - monotonic_now(), 0ns) : 0ns);
    interruptions_.set(!events.empty() || !queues_.empty());
    for (const epoll_event& event : events) {
      const int fd = event.data.fd;
      if (fd == owner.get()) return;
      if (fd != signals.fd()) {
        handlers_.at(fd)();
      } else if (signals.take() == SIGHUP) {
        reload();
      } else {
        return;
      }
    }
    serve_each_user();
  }
}

void Server::watch(int fd, uint32_t events, std::function<void()> handler) {
  poller_.add(fd, events);
  handlers_[fd] = std::move(handler);
}

void Server::enqueue(Connection& connection) {
  if (!std::exchange(connection.queued, true))
    queues_[connection.session->user()].push_back(&connection);
}

void Server::serve_each_user() {
  for (auto next = queues_.begin(); next != queues_.end();) {
    std::deque<Connection*>& queue = next->second;
    Connection& connection = *queue.front();
    queue.pop_front();
    connection.queued = false;
    if (connection.abandoned || !connection.session->serve()) {
      close(connection);
    } else if (await_readable(connection.session->socket(), 0ns)) {
      enqueue(connection);  // An edge-triggered event does not come again.
    }
    next = queue.empty() ? queues_.erase(next) : std::next(next);
  }
}

void Server::receive_mads(size_t device) {
  for (int left = kAtOnce; left > 0; --left) {
    const auto mad = node_.devices[device].management_qp().receive();
    if (!mad) return;
    node_.rdma_cm.on_message(device, mad->peer, mad->payload(), monotonic_now());
  }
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

// A call returns only when the worker has ended a pass, so a stuck worker trips the watchdog.
void Server::maintain() {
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
  for (auto& [fd, connection] : connections_) {
    connection.abandoned = connection.abandoned || connection.session->is_abandoned();
    if (connection.abandoned) enqueue(connection);
  }
  if (!lingering_.empty()) interruptions_.set(true);
  std::erase_if(lingering_, [](const auto& session) { return !session->lingers(); });
  if (refused_ > 0) {
    spdlog::warn("connections turned away: {}; {}", std::exchange(refused_, 0), last_refusal_);
  }
}

void Server::accept(Listener& listener) {
  report_link_changes();  // First, so that a new client gets events only for later changes.
  for (int left = kAtOnce; left > 0; --left) {
    Fd socket = listener.accept();
    if (!socket) return;
    try {
      add(std::move(socket), listener);
    } catch (const std::exception& error) {
      ++refused_;
      last_refusal_ = error.what();
    }
  }
}

// If this throws, closing the session's descriptors takes them out of the poller.
void Server::add(Fd socket, const Listener& listener) {
  const int fd = socket.get();
  auto session = std::make_unique<Session>(std::move(socket), node_, listener.for_jobs);
  watch(fd, EPOLLIN | EPOLLET, [this, fd] { enqueue(connections_.at(fd)); });
  if (session->process() >= 0) {
    watch(session->process(), EPOLLIN | EPOLLET, [this, fd] {
      connections_.at(fd).abandoned = true;
      enqueue(connections_.at(fd));
    });
  }
  connections_[fd] = {std::move(session)};
}

void Server::close(Connection& connection) {
  std::unique_ptr<Session> session = std::move(connection.session);
  for (const int fd : {session->socket(), session->process()}) {
    poller_.remove(fd);
    handlers_.erase(fd);
  }
  connections_.erase(session->socket());
  session->end();
  if (session->lingers()) lingering_.push_back(std::move(session));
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
