#pragma once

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

}  // namespace braid::cli
