#pragma once

#include <absl/functional/function_ref.h>
#include <sys/types.h>

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "apps/braidd/node/node.h"
#include "drivers/port/capture.h"

namespace braid::daemon {

/// What `braid status --json` prints. Fields may be added, but none is renamed or removed. The
/// clients of users that are not shown are only counted.
nlohmann::ordered_json status_of(Node& node, DeviceSet devices,
                                 absl::FunctionRef<bool(uid_t)> is_shown);

/// What `braid` asks of the daemon over one connection. A capture, and the faults that
/// "hold_faults" adds, end with the connection.
class Commands {
 public:
  Commands(Node& node, const Caller& caller) : node_(node), caller_(caller) {}
  ~Commands();

  /// `request` is a JSON object with a "command". Throws a Refusal.
  device::Answer run(Bytes request);

  /// Throws a Refusal unless this caller may inject faults into its own QPs.
  void require_qp_faults_allowed() const;

  /// Removes the faults that this connection holds, if any.
  void release_faults();

 private:
  using Json = nlohmann::ordered_json;

  void require_faults_allowed() const;
  Fd file_holding(const std::string& text);
  void truncate_reply();
  device::Device& find_device(const Json& request) const;
  Json dispatch(const std::string& command, const Json& request);
  Json start_capture(const Json& request);
  Json set_faults(const Json& request);
  Json hold_faults(const Json& request);
  Json read_echoes(const Json& request);

  Node& node_;
  const Caller& caller_;
  Fd reply_;  // The last reply's file, unless the caller is an administrator.
  std::unique_ptr<CaptureWriter> capture_;
  device::Device* captured_ = nullptr;
};

}  // namespace braid::daemon
