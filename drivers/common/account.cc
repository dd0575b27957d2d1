#include "drivers/common/account.h"

#include <cassert>
#include <mutex>

#include "drivers/common/refusal.h"
#include "drivers/os/format.h"

namespace braid::device {
namespace {

// Guards `held_` in every account. Nothing blocks while holding it.
std::mutex accounts_mutex;

}  // namespace

std::shared_ptr<Account> Account::unlimited() {
  Amounts plenty;
  for (const Resource& resource : kResources) plenty.*resource.amount = uint64_t{1} << 62;
  return std::make_shared<Account>(plenty);
}

Amounts Account::held() const {
  const std::lock_guard lock(accounts_mutex);
  return held_;
}

Amounts Account::limit() const {
  const std::lock_guard lock(accounts_mutex);
  Amounts limits;
  for (const Resource& resource : kResources) limits.*resource.amount = limit_of(resource);
  return limits;
}

// Rounded up, so that an account can take the last unit of a resource.
uint64_t Account::limit_of(const Resource& resource) const {
  if (parent_ == nullptr) return capacity_.*resource.amount;
  const uint64_t all = parent_->limit_of(resource);
  const uint64_t siblings = parent_->held_.*resource.amount - held_.*resource.amount;
  const uint64_t left = all > siblings ? all - siblings : 0;
  return left - static_cast<uint64_t>(static_cast<double>(left) * (1 - share_));
}

Charge::Charge(std::shared_ptr<Account> account, const Amounts& amounts)
    : account_(std::move(account)) {
  add(amounts);
}

Charge& Charge::operator=(Charge&& other) noexcept {
  std::swap(account_, other.account_);
  std::swap(amounts_, other.amounts_);
  return *this;
}

Charge::~Charge() {
  if (account_ == nullptr) return;
  const std::lock_guard lock(accounts_mutex);
  for (Account* each = account_.get(); each != nullptr; each = each->parent_.get()) {
    for (const Resource& resource : kResources) {
      assert(each->held_.*resource.amount >= amounts_.*resource.amount);
      each->held_.*resource.amount -= amounts_.*resource.amount;
    }
  }
}

void Charge::add(const Amounts& amounts) {
  const Resource* lacking = add_or_find_shortage(amounts);
  if (lacking == nullptr) return;
  throw Refusal(ENOMEM, format("{} asks for {} more {} in braidd, holds {}, and may hold {}; close "
                               "or destroy some of what it has, or raise "
                               "user_share in braidd.yaml(5){}",
                               account_->name_, amounts.*lacking->amount, lacking->words,
                               account_->held().*lacking->amount,
                               account_->limit().*lacking->amount, lacking->remedy));
}

// Checks only this account's limit, which is never more than its ancestors have left.
const Resource* Charge::add_or_find_shortage(const Amounts& amounts) {
  const std::lock_guard lock(accounts_mutex);
  for (const Resource& resource : kResources) {
    const uint64_t asked = amounts.*resource.amount;
    if (asked == 0) continue;
    const uint64_t limit = account_->limit_of(resource);
    if (asked > limit || account_->held_.*resource.amount > limit - asked) return &resource;
  }
  for (const Resource& resource : kResources) {
    amounts_.*resource.amount += amounts.*resource.amount;
    for (Account* each = account_.get(); each != nullptr; each = each->parent_.get()) {
      each->held_.*resource.amount += amounts.*resource.amount;
    }
  }
  return nullptr;
}

}  // namespace braid::device
