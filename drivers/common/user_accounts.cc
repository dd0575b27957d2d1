#include "drivers/common/user_accounts.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "drivers/os/format.h"

namespace braid::device {
namespace {

constexpr uint64_t kConnections = 8192;
constexpr uint64_t kCmIds = 1 << 17;

// Of the 65,530 and the 128 TiB that a process has by default.
constexpr uint64_t kMappings = 49152;
constexpr uint64_t kAddressBytes = uint64_t{16} << 40;

// For metrics, a capture, a reload, and those that come and go with one request.
constexpr uint64_t kSpareDescriptors = 128;

uint64_t free_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code ignored;
  const uint64_t open =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
  return limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, open + kSpareDescriptors);
}

}  // namespace

Amounts UserAccounts::capacity_of_process() {
  return {.connections = kConnections,
          .descriptors = free_descriptors(),
          .mappings = kMappings,
          .address_bytes = kAddressBytes,
          .memory_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(),
          .cm_ids = kCmIds};
}

std::shared_ptr<Account> UserAccounts::account_of(uid_t user) {
  if (std::shared_ptr<Account> known = users_[user].lock()) return known;
  auto account = std::make_shared<Account>(format("user {}", user), everyone_, user_share_);
  users_[user] = account;
  std::erase_if(users_, [](const auto& entry) { return entry.second.expired(); });
  return account;
}

}  // namespace braid::device
