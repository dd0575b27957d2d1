#pragma once

#include <cstdint>
#include <string>

namespace braid::cli {

struct CaptureOptions {
  std::string device;           // Empty for the first.
  uint64_t count = UINT64_MAX;  // Until interrupted.
  std::string file;
};

void capture(const CaptureOptions& options);

}  // namespace braid::cli
