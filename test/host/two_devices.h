#pragma once

#include <gmock/gmock.h>

#include <optional>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/lab.h"

namespace braid::test {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A file of the source tree.
std::string source(const std::string& path);

/// Installs the build under `root`, and returns its prefix there.
std::string install_under(const std::string& root);

/// One daemon whose two devices, braid0 and braid1, reach each other over loopback.
class TwoDevices : public testing::Test {
 protected:
  /// `settings` are more top-level keys, and `of_braid0` more keys of that device, each with a
  /// comma.
  void configure(const std::string& settings, const std::string& of_braid0 = "") const;

  /// Returns when it answers. `wrapper` is a command that becomes the daemon.
  void start(const std::string& settings = "", const Environment& environment = {},
             const Command& wrapper = {});

  Program start_braid(const Command& arguments, const std::string& at = "") const;
  Result braid(const Command& arguments, const std::string& at = "") const {
    return start_braid(arguments, at).finish();
  }
  nlohmann::json status() const { return nlohmann::json::parse(braid({"status", "--json"}).out); }
  bool comes_to_log(const std::string& text) const;
  std::string address(int device) const {
    return format("127.{}.{}.{}", 2 + network_ % 250, network_ >> 24, 101 + device);
  }

  TemporaryDirectory directory;
  const std::string file = directory / "braidd.yaml";
  const std::string socket = directory / "braidd.sock";
  std::optional<Program> daemon;

 private:
  const uint32_t network_ = secure_random();
};

}  // namespace braid::test
