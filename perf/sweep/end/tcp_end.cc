// The same measurements on kernel TCP, in a network namespace of the sweep's own. The initiator
// receives the stream, so that it counts only bytes that were delivered in order.

#include <linux/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <vector>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/port/ip/endpoint.h"
#include "perf/sweep/end/end.h"

namespace braid::sweep {
namespace {

using net::Endpoint;

constexpr size_t kReadBytes = 1 << 20;
constexpr Nanos kLinkPollInterval = 2ms;
constexpr timeval kLongestBlock{.tv_usec = 10'000};

template <class T>
void set_option(const Fd& socket, int level, int name, const T& value) {
  checked(setsockopt(socket.get(), level, name, &value, sizeof value), "setsockopt");
}

// Accepted sockets inherit all this.
Fd make_socket(const std::string& algorithm) {
  Fd made(checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  if (setsockopt(made.get(), IPPROTO_TCP, TCP_CONGESTION, algorithm.data(), algorithm.size()) !=
      0) {
    throw_errno("the kernel does not offer " + algorithm);
  }
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(made, SOL_SOCKET, SO_LINGER, linger{1, 0});  // What is unsent ends with the socket.
  return made;
}

Fd with_short_blocks(Fd socket) {
  for (const int name : {SO_RCVTIMEO, SO_SNDTIMEO})
    set_option(socket, SOL_SOCKET, name, kLongestBlock);
  return socket;
}

/// What a send or a receive has moved.
size_t moved(ssize_t result) {
  if (result == 0) throw std::runtime_error("the TCP connection was closed");
  if (result < 0 && errno != EAGAIN && errno != EINTR) throw_errno("TCP");
  return std::max<ssize_t>(result, 0);
}

class TcpEnd final : public End {
 public:
  // Trials would otherwise start from what earlier ones had learnt of the path.
  explicit TcpEnd(const std::string& target) : target_(IpAddress::parse(target).value()) {
    write_file("/proc/sys/net/ipv4/tcp_no_metrics_save", "1");
  }

  Json describe() override {
    Json algorithms = Json::object();
    for (const char* name : {"cubic", "bbr"}) {
      try {
        algorithms[name] = static_cast<bool>(make_socket(name));
      } catch (const std::system_error&) {
        algorithms[name] = false;
      }
    }
    return algorithms;
  }

  Json open(const Trial& trial, bool is_target) override {
    trial_ = trial;
    counts_ = {};
    buffer_.resize(std::max<size_t>({kReadBytes, trial.point.size, trial.latency_size()}));
    if (!is_target) return nullptr;
    listener_ = make_socket(trial.point.transport);
    Endpoint own = Endpoint::of(target_, 0);
    socklen_t size = own.size();
    checked(bind(listener_.get(), &own.any, size), "bind");
    checked(listen(listener_.get(), trial.point.qps + 1), "listen");
    checked(getsockname(listener_.get(), &own.any, &size), "getsockname");
    return own.port();
  }

  // Latency has a connection of its own, since under loss the stream would take long to drain.
  void join(const Json& port) override {
    const auto connection = [&] {
      return with_short_blocks(
          listener_
              ? Fd(checked(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"))
              : connect_to(port));
    };
    while (streams_.size() < trial_.point.qps) streams_.push_back(connection());
    pings_ = connection();
    listener_ = Fd();
  }

  void serve(uint32_t size, const Link& link) override {
    for (size_t done = 0; !link.has_input();) {
      for (const Nanos until = monotonic_now() + kLinkPollInterval; monotonic_now() < until;) {
        if (!streams_.empty()) {
          move_streams(POLLOUT, size);
          continue;
        }
        done += get(pings_, size - done);
        if (done < size) continue;
        done = 0;
        put(pings_, 1);
      }
    }
  }

  Json stream() override {
    Meter meter(trial_.method);
    for (Watchdog watchdog(trial_.method.timeout); !meter.is_done();) {
      const size_t bytes = move_streams(POLLIN, kReadBytes);
      meter.on_delivery(bytes);
      watchdog.note(bytes > 0);
    }
    return meter.result();
  }

  Json ping() override {
    const auto exchange = [this] {
      Watchdog watchdog(trial_.method.timeout);
      for (size_t left = trial_.latency_size(); left > 0;) {
        const size_t bytes = put(pings_, left);
        left -= bytes;
        watchdog.note(bytes > 0);
      }
      while (get(pings_, 1) == 0) watchdog.note(false);
    };
    return {{"latency", time_each(trial_.method, exchange)}};
  }

  Json round() override { return Json::object(); }

  // The kernel's data is taken on trust. The first check ends the streams.
  uint64_t check(uint64_t /*first*/, uint64_t /*end*/, uint32_t /*size*/) override {
    retire_streams();
    return 0;
  }

  Json close() override {
    retire_streams();
    retire(pings_);
    return {{"counts", counts_}};
  }

 private:
  Fd connect_to(uint16_t port) const {
    Fd made = make_socket(trial_.point.transport);
    const Endpoint target = Endpoint::of(target_, port);
    checked(connect(made.get(), &target.any, target.size()), "connect");
    return made;
  }

  size_t put(const Fd& socket, size_t bytes, int flags = 0) {
    return moved(send(socket.get(), buffer_.data(), bytes, flags | MSG_NOSIGNAL));
  }
  size_t get(const Fd& socket, size_t bytes, int flags = 0) {
    return moved(recv(socket.get(), buffer_.data(), bytes, flags));
  }

  /// Sends or receives up to `bytes` on each stream that is ready, and returns the sum.
  size_t move_streams(short event, size_t bytes) {
    const auto move = event == POLLIN ? &TcpEnd::get : &TcpEnd::put;
    // A lone stream blocks instead, which saves TCP a system call.
    if (streams_.size() == 1) return (this->*move)(streams_.front(), bytes, 0);
    std::vector<pollfd> watched(streams_.size());
    for (size_t i = 0; i < watched.size(); ++i) watched[i] = {streams_[i].get(), event};
    poll(watched.data(), watched.size(), kLongestBlock.tv_usec / 1000);
    size_t sum = 0;
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents != 0) sum += (this->*move)(streams_[i], bytes, MSG_DONTWAIT);
    }
    return sum;
  }

  void retire_streams() {
    for (Fd& stream : streams_) retire(stream);
    streams_.clear();
  }

  // The sender learns of a spurious retransmission from a D-SACK.
  void retire(Fd& socket) {
    if (!socket) return;
    tcp_info info{};
    socklen_t size = sizeof info;
    checked(getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size), "TCP_INFO");
    const uint32_t spurious = std::min(info.tcpi_dsack_dups, info.tcpi_total_retrans);
    counts_ += {.data_packets = info.tcpi_data_segs_out -
                                std::min(info.tcpi_data_segs_out, info.tcpi_total_retrans),
                .needed_retransmits = info.tcpi_total_retrans - spurious,
                .spurious_retransmits = spurious};
    socket = Fd();
  }

  const IpAddress target_;
  Trial trial_;
  Counts counts_;
  std::vector<uint8_t> buffer_;
  Fd listener_;
  std::vector<Fd> streams_;  // One for each QP that Braid has.
  Fd pings_;
};

}  // namespace

std::unique_ptr<End> make_tcp_end(const std::string& address) {
  return std::make_unique<TcpEnd>(address);
}

}  // namespace braid::sweep
