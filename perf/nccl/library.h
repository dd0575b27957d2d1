#pragma once

#include <link.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace braid::nccl {

/// A libnccl or librccl, loaded for parts that it does not export.
class Library {
 public:
  explicit Library(const std::string& path);

  /// Whether its release is 2.`minor` or later.
  bool is_since(int minor) const { return minor_ >= minor; }

  /// What `nm` shows at that offset, which is in hexadecimal.
  void* at(const std::string& offset) const;

  /// The table of functions of the transport with that name: "IB" or "Socket".
  void* const* transport(std::string_view name) const;

 private:
  /// Whether the address is in a segment that has those permissions.
  bool has(const void* address, uint32_t permissions) const;

  dl_phdr_info loaded_{};
  int minor_ = 0;
};

}  // namespace braid::nccl
