#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "drivers/common/account.h"
#include "drivers/os/format.h"

namespace braid::device {

/// The daemon's account, and one below it for each user.
class UserAccounts {
 public:
  /// A connection may hold this share of what its user's other connections have left.
  static constexpr double kConnectionShare = 0.9;

  UserAccounts() = default;
  UserAccounts(const Amounts& capacity, double user_share)
      : everyone_(std::make_shared<Account>(capacity)), user_share_(user_share) {}

  const Account& everyone() const { return *everyone_; }

  /// The account lasts as long as anything is charged to it.
  std::shared_ptr<Account> account_of(uid_t user) {
    if (std::shared_ptr<Account> known = users_[user].lock()) return known;
    auto account = std::make_shared<Account>(format("user {}", user), everyone_, user_share_);
    users_[user] = account;
    std::erase_if(users_, [](const auto& entry) { return entry.second.expired(); });
    return account;
  }

 private:
  std::shared_ptr<Account> everyone_ = Account::unlimited();
  double user_share_ = 1;
  std::map<uid_t, std::weak_ptr<Account>> users_;
};

}  // namespace braid::device
