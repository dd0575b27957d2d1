// The commands that talk to a running daemon. In their options, an empty `device` means the first.
#pragma once

#include <cstdint>
#include <string>

#include "transport/base/time.h"

namespace braid::cli {

struct StatusOptions {
  bool json = false;
  bool flows = false;
  Nanos interval = 200ms;  // Rates are measured over this time.
};
void print_status(const StatusOptions& options);

struct TopOptions {
  bool flows = false;
  Nanos interval = 1s;
  uint64_t count = UINT64_MAX;
};
/// Redraws the status on a terminal. To a pipe or a file, prints one view after another.
void show_top(const TopOptions& options);

struct PingOptions {
  std::string address;
  std::string device;
  uint32_t count = 3;
  Nanos timeout = 1s;
};
/// Throws if some plane gave no answer at all.
void ping(const PingOptions& options);

void set_drained(const std::string& port, bool drained);

struct CaptureOptions {
  std::string device;
  uint64_t count = UINT64_MAX;  // By default, until interrupted.
  std::string file;
};
void capture(const CaptureOptions& options);

/// Throws if a changed setting needs a restart.
void reload();

struct RetireOptions {
  bool wait = false;
  bool cancel = false;
};
void retire(const RetireOptions& options);

}  // namespace braid::cli
