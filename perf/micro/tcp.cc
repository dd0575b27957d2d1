// Kernel TCP's side of the small-message rows: 64 bytes to a call, with TCP_NODELAY.
//
// Usage: tcp rate|blocking|polled ADDRESS PORT MILLISECONDS
//
// With 0 milliseconds it serves one client. The client prints messages a second, or a round trip in
// microseconds.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <string>

#include "drivers/os/error.h"
#include "perf/micro/round_trips.h"

namespace braid::micro {
namespace {

constexpr size_t kMessageBytes = 64;
constexpr int kOn = 1;

Fd open_connection(const char* host, int port, bool serves) {
  sockaddr_in address{AF_INET, htons(port), {inet_addr(host)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  Fd own(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
  if (serves) {
    setsockopt(own.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
    checked(bind(own.get(), generic, sizeof address), "bind");
    checked(listen(own.get(), 1), "listen");
    own = Fd(checked(accept(own.get(), nullptr, nullptr), "accept"));
  } else {
    checked(connect(own.get(), generic, sizeof address), "connect");
  }
  checked(setsockopt(own.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn), "TCP_NODELAY");
  return own;
}

void send_message(const Fd& connection) {
  static constexpr std::array<char, kMessageBytes> kMessage{};
  checked(send(connection.get(), kMessage.data(), kMessage.size(), MSG_NOSIGNAL), "send");
}

/// Takes whatever has come, which is a whole message when only one is on its way. False at the end.
bool receive(const Fd& connection, bool polls) {
  static std::array<char, 1 << 16> buffer;
  ssize_t size = 0;
  do {
    size = recv(connection.get(), buffer.data(), buffer.size(), polls ? MSG_DONTWAIT : 0);
  } while (size < 0 && errno == EAGAIN);
  return checked(size, "recv") > 0;
}

// Counts until the server has had them all, and has closed.
double messages_a_second(const Fd& connection, Nanos duration) {
  constexpr int kBetweenLooksAtClock = 64;
  const Nanos start = monotonic_now();
  uint64_t count = 0;
  for (; monotonic_now() - start < duration; count += kBetweenLooksAtClock) {
    for (int i = 0; i < kBetweenLooksAtClock; ++i) send_message(connection);
  }
  shutdown(connection.get(), SHUT_WR);
  receive(connection, false);
  return static_cast<double>(count) /
         std::chrono::duration<double>(monotonic_now() - start).count();
}

void run(const std::string& what, const Fd& connection, Nanos duration) {
  const bool polls = what == "polled";
  if (duration == 0ns) {
    while (receive(connection, polls)) {
      if (what != "rate") send_message(connection);
    }
    return;
  }
  const auto round_trip = [&] {
    send_message(connection);
    if (!receive(connection, polls)) throw std::runtime_error("the server has gone");
  };
  std::printf("%f\n", what == "rate" ? messages_a_second(connection, duration)
                                     : median_microseconds(duration, round_trip));
}

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 5) throw UsageError("usage: tcp rate|blocking|polled ADDRESS PORT MILLISECONDS");
  const Nanos duration = std::stoi(argv[4]) * 1ms;
  micro::run(argv[1], micro::open_connection(argv[2], std::stoi(argv[3]), duration == 0ns),
             duration);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tcp: %s\n", error.what());
  return 1;
}
