// What clients hold of the things that the daemon can run out of. docs/security.md has the rule.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace braid::device {

struct Amounts {
  uint64_t connections = 0;
  uint64_t descriptors = 0;
  uint64_t mappings = 0;
  uint64_t address_bytes = 0;
  uint64_t memory_bytes = 0;
  uint64_t cm_ids = 0;
};

struct Resource {
  const char* name;
  const char* words;  // As they follow a number in a sentence.
  uint64_t Amounts::* amount;
  const char* remedy = "";  // What else gives everyone more, as it follows "raise user_share".
};

inline constexpr auto kResources = std::to_array<Resource>({
    {"connections", "connections", &Amounts::connections},
    {"descriptors", "descriptors", &Amounts::descriptors, ", or the daemon's limit on open files"},
    {"mappings", "mappings", &Amounts::mappings},
    {"address_bytes", "bytes of address space", &Amounts::address_bytes},
    {"memory_bytes", "bytes of memory", &Amounts::memory_bytes},
    {"cm_ids", "rdma_cm ids", &Amounts::cm_ids},
});

/// The daemon's account has one for each user, and that has one for each connection. Each may hold
/// its share of what its siblings have left, so however many are greedy, a newcomer finds room. Any
/// thread may use it.
class Account {
 public:
  static std::shared_ptr<Account> unlimited();

  explicit Account(const Amounts& capacity) : name_("the daemon"), capacity_(capacity) {}
  Account(std::string name, std::shared_ptr<Account> parent, double share)
      : name_(std::move(name)), parent_(std::move(parent)), share_(share) {}

  Amounts held() const;

  /// The most that it may hold, as the other accounts now stand.
  Amounts limit() const;

 private:
  friend class Charge;

  uint64_t limit_of(const Resource& resource) const;

  const std::string name_;
  const std::shared_ptr<Account> parent_;
  const double share_ = 1;
  const Amounts capacity_;  // Unless it has a parent.
  Amounts held_;            // With what its children hold.
};

/// Amounts that count against an account for as long as this lasts.
class Charge {
 public:
  Charge() = default;
  explicit Charge(std::shared_ptr<Account> account, const Amounts& amounts = {});
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  /// Takes all or nothing. As in the constructor, nothing is a Refusal that names the limit.
  void add(const Amounts& amounts);
  bool try_add(const Amounts& amounts) { return add_or_name_lack(amounts) == nullptr; }

  const std::shared_ptr<Account>& account() const { return account_; }

 private:
  const Resource* add_or_name_lack(const Amounts& amounts);

  std::shared_ptr<Account> account_;
  Amounts amounts_;
};

}  // namespace braid::device
