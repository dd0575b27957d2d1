// Kernel TCP's side of the benchmark: a stream of 1 MiB sends, or 64 bytes to a call, with
// TCP_NODELAY.
//
// Usage: tcp stream|rate|blocking|polled ADDRESS PORT server|ALGORITHM
//
// The server serves one client. For each slice, the client prints the Gb/s of either kind of
// stream, or a round trip in microseconds.

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <string>
#include <thread>

#include "drivers/os/error.h"
#include "perf/micro/round_trips.h"
#include "perf/micro/slices.h"

namespace braid::micro {
namespace {

constexpr size_t kShortBytes = 64;
constexpr size_t kLongBytes = 1 << 20;
constexpr int kOn = 1;

std::array<char, kLongBytes> buffer;

Fd open_connection(const char* host, int port, const std::string& role) {
  sockaddr_in address{AF_INET, htons(port), {inet_addr(host)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  Fd own(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
  if (role == "server") {
    setsockopt(own.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
    checked(bind(own.get(), generic, sizeof address), "bind");
    checked(listen(own.get(), 1), "listen");
    own = Fd(checked(accept(own.get(), nullptr, nullptr), "accept"));
  } else {
    checked(setsockopt(own.get(), IPPROTO_TCP, TCP_CONGESTION, role.data(), role.size()),
            "TCP_CONGESTION");
    checked(connect(own.get(), generic, sizeof address), "connect");
  }
  checked(setsockopt(own.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn), "TCP_NODELAY");
  return own;
}

void send_message(const Fd& connection, size_t bytes) {
  checked(send(connection.get(), buffer.data(), bytes, MSG_NOSIGNAL), "send");
}

/// Takes whatever has come, which is a whole message when only one is on its way. False at the end.
bool receive(const Fd& connection, bool polls) {
  ssize_t size = 0;
  do {
    size = recv(connection.get(), buffer.data(), buffer.size(), polls ? MSG_DONTWAIT : 0);
  } while (size < 0 && errno == EAGAIN);
  return checked(size, "recv") > 0;
}

int unacknowledged_bytes(const Fd& connection) {
  int bytes = 0;
  checked(ioctl(connection.get(), SIOCOUTQ, &bytes), "SIOCOUTQ");
  return bytes;
}

/// Sends for that long, and returns how many bytes were acknowledged meanwhile.
uint64_t stream_for(const Fd& connection, size_t message_bytes, Nanos duration) {
  const int between_looks_at_clock = message_bytes == kShortBytes ? 64 : 1;
  uint64_t bytes = unacknowledged_bytes(connection);
  for (const Nanos end = monotonic_now() + duration; monotonic_now() < end;) {
    for (int i = 0; i < between_looks_at_clock; ++i) send_message(connection, message_bytes);
    bytes += between_looks_at_clock * message_bytes;
  }
  return bytes - unacknowledged_bytes(connection);
}

// The end of a slice is not timed, since a loss there would cost a timeout that a long stream does
// not have.
double stream_gbps(const Fd& connection, size_t message_bytes, Nanos duration) {
  stream_for(connection, message_bytes, kWarmUp);
  const Nanos start = monotonic_now();
  const uint64_t bytes = stream_for(connection, message_bytes, duration);
  const Nanos elapsed = monotonic_now() - start;
  while (unacknowledged_bytes(connection) > 0) std::this_thread::sleep_for(1ms);
  return gbps(bytes, elapsed);
}

void run(const std::string& what, const Fd& connection, bool serves) {
  const bool polls = what == "polled";
  const bool streams = what == "stream" || what == "rate";
  if (serves) {
    while (receive(connection, polls)) {
      if (!streams) send_message(connection, kShortBytes);
    }
    return;
  }
  const auto round_trip = [&] {
    send_message(connection, kShortBytes);
    if (!receive(connection, polls)) throw std::runtime_error("the server has gone");
  };
  serve_slices([&](Nanos duration) {
    return streams ? stream_gbps(connection, what == "rate" ? kShortBytes : kLongBytes, duration)
                   : median_microseconds(duration, round_trip);
  });
}

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 5) throw UsageError("see the head of tcp.cc for its four arguments");
  const std::string role = argv[4];
  micro::run(argv[1], micro::open_connection(argv[2], std::stoi(argv[3]), role), role == "server");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tcp: %s\n", error.what());
  return 1;
}
