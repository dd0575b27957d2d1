#include "perf/sweep/rigs/remote.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "drivers/os/format.h"
#include "perf/sweep/rigs/cluster.h"

namespace braid::sweep {
namespace {

constexpr Nanos kConnectLimit = 5s;
constexpr Nanos kRetryInterval = 50ms;
constexpr int kKeepAliveSeconds = 5;  // A host that has vanished is given up after ten of these.

void set_option(const Fd& socket, int level, int name, int value) {
  checked(setsockopt(socket.get(), level, name, &value, sizeof value), "setsockopt");
}

// Accepted sockets inherit the options.
Fd make_socket(int family) {
  Fd made(checked(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  for (const int name : {TCP_KEEPIDLE, TCP_KEEPINTVL})
    set_option(made, IPPROTO_TCP, name, kKeepAliveSeconds);
  return made;
}

/// False when the time passes first.
bool await(int fd, short event, const StopSignals& signals, Nanos limit) {
  std::array<pollfd, 2> watched{{{signals.fd(), POLLIN}, {fd, event}}};
  checked(
      TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), limit == kNever ? -1 : limit / 1ms)),
      "poll");
  if (signals.interrupt(0s)) throw Interrupted();
  return watched[1].revents != 0;
}

std::pair<std::string, std::string> split_port(const std::string& text) {
  const size_t colon = text.rfind(':');
  const bool has_port = colon != std::string::npos && colon > 0 &&
                        (text[colon - 1] == ']' || text.find(':') == colon);
  std::string host = has_port ? text.substr(0, colon) : text;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {host, has_port ? text.substr(colon + 1) : ControlAddress::kDefaultPort};
}

}  // namespace

ControlAddress::ControlAddress(const char* flag, const std::string& text) {
  const auto [host, port] = split_port(text);
  if (int number = 0; !absl::SimpleAtoi(port, &number) || number < 1 || number > UINT16_MAX) {
    throw UsageError(format("{} takes a port from 1 to 65535, not '{}'", flag, port));
  }
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found)) {
    throw UsageError(format("{} {}: {}", flag, text, gai_strerror(error)));
  }
  std::memcpy(&endpoint_, found->ai_addr, std::min<size_t>(found->ai_addrlen, sizeof endpoint_));
  freeaddrinfo(found);
  if (endpoint_.address() == IpAddress() || endpoint_.address() == IpAddress::from_v4({})) {
    throw UsageError(format("{} takes one explicit address, not the wildcard {}", flag, host));
  }
}

std::string ControlAddress::to_string() const {
  const IpAddress address = endpoint_.address();
  return address.is_v4() ? format("{}:{}", address.to_string(), endpoint_.port())
                         : format("[{}]:{}", address.to_string(), endpoint_.port());
}

Fd ControlAddress::listen() const {
  Fd listener = make_socket(endpoint_.any.sa_family);
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listener.get(), &endpoint_.any, endpoint_.size()) != 0 ||
      ::listen(listener.get(), 1) != 0) {
    const int error = errno;
    throw_errno(
        format("cannot listen at {}{}", to_string(),
               error == EADDRNOTAVAIL ? ", which must be an address of this host's kernel" : ""),
        error);
  }
  return listener;
}

Fd ControlAddress::connect(const StopSignals& signals) const {
  for (const Nanos deadline = monotonic_now() + kConnectLimit;;) {
    Fd connection = make_socket(endpoint_.any.sa_family);
    int error = ::connect(connection.get(), &endpoint_.any, endpoint_.size()) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      error = ETIMEDOUT;
      socklen_t size = sizeof error;
      if (await(connection.get(), POLLOUT, signals, kConnectLimit)) {
        checked(getsockopt(connection.get(), SOL_SOCKET, SO_ERROR, &error, &size), "SO_ERROR");
      }
    }
    if (error == 0) {
      checked(fcntl(connection.get(), F_SETFL, 0), "fcntl");
      return connection;
    }
    if (error != ECONNREFUSED || monotonic_now() > deadline) {
      throw_errno(format("no `braid sweep --server` answers at {}", to_string()), error);
    }
    if (signals.interrupt(kRetryInterval)) throw Interrupted();
  }
}

void serve(const Options& options) {
  const ControlAddress address("--server", options.server);
  const StopSignals signals;
  {
    const Agent proof_that_the_daemon_will_do("this host", local_end(options), {}, signals);
  }
  const Fd listener = address.listen();
  fmt::print(stderr, "waiting for `braid sweep --peer {}`\n", address.to_string());

  for (;;) {
    await(listener.get(), POLLIN, signals, kNever);
    net::Endpoint from{};
    socklen_t size = sizeof from;
    const Fd connection(accept4(listener.get(), &from.any, &size, SOCK_CLOEXEC));
    if (!connection) continue;
    const std::string peer = from.address().to_string();
    fmt::print(stderr, "serving {}\n", peer);
    Process end(local_end(options), {.output = connection.get()});
    await(open_process(end.pid()).get(), POLLIN, signals, kNever);
    const std::optional<int> status = end.wait(0s);
    if (status == 0) return;
    if (status != kExitUsage) throw std::runtime_error(format("the sweep from {} broke off", peer));
    fmt::print(stderr, "{} is not a `braid sweep --peer` of this version; still waiting\n", peer);
  }
}

}  // namespace braid::sweep
