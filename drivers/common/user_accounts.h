#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "drivers/common/account.h"

namespace braid::device {

/// A daemon's accounts. For the control thread.
class UserAccounts {
 public:
  /// Of what its user's other connections have left.
  static constexpr double kConnectionShare = 0.9;

  /// What this process can spare for clients, beyond what it has open now.
  static Amounts capacity_of_process();

  UserAccounts() = default;
  UserAccounts(const Amounts& capacity, double user_share)
      : everyone_(std::make_shared<Account>(capacity)), user_share_(user_share) {}

  const Account& everyone() const { return *everyone_; }

  /// It lasts as long as anything is charged to it.
  std::shared_ptr<Account> account_of(uid_t user);

 private:
  std::shared_ptr<Account> everyone_ = Account::unlimited();
  double user_share_ = 1;
  std::map<uid_t, std::weak_ptr<Account>> users_;
};

}  // namespace braid::device
