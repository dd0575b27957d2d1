#pragma once

#include <optional>
#include <string>
#include <vector>

#include "perf/sweep/options.h"
#include "perf/sweep/rigs/user.h"

namespace braid::sweep {

std::string braid_program();

/// The lab that is up in $BRAID_LAB, with --lab, or else one that ends with this object.
class Lab {
 public:
  /// A lab of the sweep's own is open to `user`.
  Lab(const Options& options, const std::optional<User>& user);

  /// The command that runs `command` on a node. It needs `environment`.
  static Command on_node(uint32_t node, Command command);
  Environment environment() const { return own_ ? own_->environment() : Environment(); }

  /// Of each node's daemon.
  std::vector<std::string> sockets() const;

 private:
  /// A private directory, which is removed with the lab that is in it.
  struct Directory {
    Directory();
    Directory(const Directory&) = delete;
    Directory& operator=(const Directory&) = delete;
    ~Directory();

    Environment environment() const { return {{"BRAID_LAB", path}}; }

    std::string path = "/tmp/braid-sweep-XXXXXX";  // $TMPDIR may be too long for a socket.
  };

  void start(const Options& options) const;
  void open_to(const User& user) const;
  void require_access(const User& user) const;

  std::optional<Directory> own_;
};

}  // namespace braid::sweep
