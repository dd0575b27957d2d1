#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "drivers/os/process.h"

namespace braid::cli {

/// The routed lab's network namespaces. One process holds them all open, and they are mounted
/// nowhere, so they end with it and the programs in them. Without root's privileges they are inside
/// a user namespace.
class LabNamespaces {
 public:
  /// The namespaces that were made for the lab in `directory`, if any.
  explicit LabNamespaces(const std::filesystem::path& directory)
      : list_(directory / "namespaces") {}

  /// Starts the holder process. The namespaces last until it is stopped, or until `owner` ends.
  void create(const std::vector<std::string>& names, std::optional<pid_t> owner) const;

  /// True even if the holder has been killed.
  bool exist() const { return std::filesystem::exists(list_); }

  /// The holder's pid, or zero.
  pid_t holder() const;
  void forget() const { std::filesystem::remove(list_); }

  /// The holder's descriptor for each namespace, by name.
  std::map<std::string, int> descriptors() const;

  /// A path that `ip` and `nsenter` take for the namespace.
  std::string path(const std::string& name) const;

  /// The command that runs `command` there, as that namespace's root.
  Command inside(const std::string& name, const Command& command) const;

 private:
  std::filesystem::path list_;  // A line for each: its name and the holder's descriptor.
};

}  // namespace braid::cli
