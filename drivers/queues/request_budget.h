// The memory for the engine's copies of work requests, which is charged as it comes to be used.
#pragma once

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "drivers/common/account.h"

namespace braid::device {

/// The bytes that one client's queues on one worker borrow for their requests. The client is
/// charged for the most that they have borrowed at once, because the engine's pools grow to that
/// and do not shrink. For the worker's thread.
class RequestBudget {
 public:
  /// `label` names the client in the log.
  RequestBudget(std::shared_ptr<Account> account, std::string label)
      : charge_(std::move(account)), label_(std::move(label)) {}

  /// False when the client cannot afford the bytes.
  bool borrow(uint64_t bytes) {
    if (bytes > spare_bytes_ && !grow(bytes)) return false;
    spare_bytes_ -= bytes;
    return true;
  }

  void give_back(uint64_t bytes) { spare_bytes_ += bytes; }

  /// Says in the log, once, that the client is at its limit.
  void warn_of_limit() {
    if (std::exchange(has_warned_, true)) return;
    spdlog::warn(
        "{} holds all the memory that it may, so its work requests wait in their queues and very "
        "long ones fail; raise user_share, or have it make fewer queues",
        label_);
  }

  /// Ends the charge. All that was borrowed must have been given back.
  void clear() {
    charge_ = Charge(charge_.account());
    spare_bytes_ = 0;
  }

 private:
  static constexpr uint64_t kStepBytes = 64 << 10;

  bool grow(uint64_t bytes) {
    const uint64_t step = std::max(bytes, kStepBytes);
    if (charge_.try_add({.memory_bytes = step})) {
      spare_bytes_ += step;
      return true;
    }
    warn_of_limit();
    return false;
  }

  Charge charge_;
  const std::string label_;
  uint64_t spare_bytes_ = 0;  // Charged, and not borrowed.
  bool has_warned_ = false;
};

/// The memory for the engine's copies of one ring's WQEs. The first kReserved are charged with the
/// queue, so the ring makes progress even at its client's limit. The rest are borrowed.
class RequestRoom {
 public:
  static constexpr uint32_t kReserved = 4;

  /// What to charge with a queue for a ring of that depth.
  static constexpr uint64_t reserved_bytes(uint32_t depth, uint64_t bytes_each) {
    return std::min(depth, kReserved) * bytes_each;
  }

  RequestRoom(RequestBudget& budget, uint32_t depth) : budget_(budget), depth_(depth) {}
  RequestRoom(const RequestRoom&) = delete;
  ~RequestRoom() { resize(0, 0); }

  /// Borrows or gives back, to have room for that many requests, or for the whole ring if that is
  /// fewer. False when it cannot grow, and then nothing has changed.
  bool resize(uint32_t requests, uint64_t bytes_each) {
    const uint64_t bytes =
        (std::max(std::min(requests, depth_), kReserved) - kReserved) * bytes_each;
    if (bytes > borrowed_ && !budget_.borrow(bytes - borrowed_)) return false;
    if (bytes < borrowed_) budget_.give_back(borrowed_ - bytes);
    borrowed_ = bytes;
    return true;
  }

 private:
  RequestBudget& budget_;
  const uint32_t depth_;
  uint64_t borrowed_ = 0;
};

}  // namespace braid::device
