#pragma once

#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "drivers/channel/protocol.h"
#include "drivers/channel/socket.h"

namespace braid::cli {

using Json = nlohmann::ordered_json;

/// A connection to a daemon, for commands. A request that the daemon finds invalid throws
/// UsageError.
class Control {
 public:
  explicit Control(std::string socket = channel::socket_path());

  Json call(const Json& request);
  Json status() { return call({{"command", "status"}}); }
  std::vector<channel::DeviceInfo> devices();

  /// The descriptor that came with the last reply, if any.
  Fd take_descriptor() { return std::move(descriptor_); }

  /// Readable once the daemon has gone.
  int fd() const { return socket_.get(); }

 private:
  channel::Message exchange(channel::Type type, Bytes body);

  std::string path_;
  Fd socket_;
  Fd descriptor_;
  uint32_t device_count_ = 0;
};

bool all_links_up(const Json& status);

/// The process that listens at `socket`, even one that is stopped; zero when there is none.
pid_t daemon_at(const std::string& socket);

/// The running daemon's file, or else the default one.
std::string configuration_in_use();

struct ViewOptions {
  bool flows = false;
  bool counters = false;  // The totals that are not zero.
};

/// The status `now` for people, with rates since `before`. The busiest clients and QPs come first.
std::string view_of(const Json& now, const Json& before, const ViewOptions& options);

}  // namespace braid::cli
