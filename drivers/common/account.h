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
  const char* words;  // The resource's name after a number, in a refusal.
  uint64_t Amounts::* amount;
  const char* remedy = "";  // A further remedy, which follows "raise user_share" in a refusal.
};

inline constexpr auto kResources = std::to_array<Resource>({
    {"connections", "connections", &Amounts::connections},
    {"descriptors", "descriptors", &Amounts::descriptors, ", or the daemon's limit on open files"},
    {"mappings", "mappings", &Amounts::mappings},
    {"address_bytes", "bytes of address space", &Amounts::address_bytes},
    {"memory_bytes", "bytes of memory", &Amounts::memory_bytes},
    {"cm_ids", "rdma_cm ids", &Amounts::cm_ids},
});

/// Accounts form a tree: the daemon, its users, their connections. An account may hold its share of
/// what its siblings have left, so a new one always finds room. Any thread may use an account.
class Account {
 public:
  static std::shared_ptr<Account> unlimited();

  explicit Account(const Amounts& capacity) : name_("the daemon"), capacity_(capacity) {}
  Account(std::string name, std::shared_ptr<Account> parent, double share)
      : name_(std::move(name)), parent_(std::move(parent)), share_(share) {}

  Amounts held() const;

  /// The most that this account may hold, given what the others hold now.
  Amounts limit() const;

 private:
  friend class Charge;

  uint64_t limit_of(const Resource& resource) const;

  const std::string name_;
  const std::shared_ptr<Account> parent_;
  const double share_ = 1;
  const Amounts capacity_;  // Used only at the root.
  Amounts held_;            // Includes what the children hold.
};

/// Amounts that count against an account until the Charge is destroyed.
class Charge {
 public:
  Charge() = default;
  explicit Charge(std::shared_ptr<Account> account, const Amounts& amounts = {});
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  /// Takes all or nothing. Over a limit, this and the constructor throw a Refusal that names it.
  void add(const Amounts& amounts);
  bool try_add(const Amounts& amounts) { return add_or_find_shortage(amounts) == nullptr; }

  const std::shared_ptr<Account>& account() const { return account_; }

 private:
  const Resource* add_or_find_shortage(const Amounts& amounts);

  std::shared_ptr<Account> account_;
  Amounts amounts_;
};

}  // namespace braid::device
