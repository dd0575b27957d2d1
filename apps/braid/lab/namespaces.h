#pragma once

#include <sys/types.h>

#include <filesystem>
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
  /// Those that were made in this directory, if any.
  explicit LabNamespaces(const std::filesystem::path& directory)
      : list_(directory / "namespaces") {}

  /// They last until `keeper` is stopped, or `owner` ends.
  void create(const std::vector<std::string>& names, std::optional<pid_t> owner) const;

  /// Also when their keeper has been killed.
  bool exist() const { return std::filesystem::exists(list_); }

  /// Zero when there is none.
  pid_t keeper() const;
  void forget() const { std::filesystem::remove(list_); }

  /// In the order in which they were made.
  std::vector<std::string> names() const;

  /// A path that `ip` and `nsenter` take for the namespace.
  std::string path(const std::string& name) const;

  /// The command that runs `command` there, as that namespace's root.
  Command inside(const std::string& name, const Command& command) const;

 private:
  std::filesystem::path list_;  // A line for each: its name and the keeper's descriptor.
};

}  // namespace braid::cli
