// Work requests and completions: the engine's side of the verbs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "transport/base/bytes.h"

namespace braid {

inline constexpr uint32_t kMaxSges = 16;
inline constexpr uint32_t kMaxInlineBytes = 512;
inline constexpr uint64_t kMaxRequestBytes = uint64_t{1} << 31;
inline constexpr uint32_t kAtomicBytes = 8;

/// Messages of one tag that may be in progress at once, counted from the oldest unfinished one.
inline constexpr int kMessageWindow = 1024;

enum class Operation : uint8_t {
  kSend,
  kSendImmediate,
  kWrite,
  kWriteImmediate,
  kRead,
  kReadImmediate,
  kFetchAdd,
  kCompareSwap,
  kReadResponse,  // Only the engine starts these two.
  kAtomicResponse,
};

constexpr bool is_send(Operation o) {
  return o == Operation::kSend || o == Operation::kSendImmediate;
}
constexpr bool is_write(Operation o) {
  return o == Operation::kWrite || o == Operation::kWriteImmediate;
}
constexpr bool is_read(Operation o) {
  return o == Operation::kRead || o == Operation::kReadImmediate;
}
constexpr bool is_atomic(Operation o) {
  return o == Operation::kFetchAdd || o == Operation::kCompareSwap;
}
constexpr bool is_response(Operation o) { return o >= Operation::kReadResponse; }
constexpr bool expects_response(Operation o) { return is_read(o) || is_atomic(o); }
constexpr bool consumes_receive(Operation o) {
  return is_send(o) || o == Operation::kWriteImmediate || o == Operation::kReadImmediate;
}

enum class Status : uint8_t {
  kSuccess,
  kFlushed,
  kLocalLength,
  kLocalOperation,
  kLocalProtection,
  kRemoteInvalidRequest,
  kRemoteAccess,
  kRemoteOperation,
  kRetryExceeded,
  kRnrRetryExceeded,
  kResponseTimeout,
  kLocalAccess,
  kBadResponse,
};

/// A few words for a log line.
inline const char* describe(Status status) {
  switch (status) {
    case Status::kSuccess:
      return "success";
    case Status::kFlushed:
      return "flushed";
    case Status::kLocalLength:
      return "a message had an impossible length, or did not fit its receive buffer";
    case Status::kLocalOperation:
      return "a work request was invalid";
    case Status::kLocalProtection:
      return "a local buffer was not registered, or not mapped";
    case Status::kRemoteInvalidRequest:
      return "the responder found a request invalid, and its log says why: a send may be longer "
             "than its receive, or the path MTUs may differ, or sq_psn and rq_psn";
    case Status::kRemoteAccess:
      return "the responder refused the key, range or permission";
    case Status::kRemoteOperation:
      return "the responder's queue is in error";
    case Status::kRetryExceeded:
      return "the peer stopped answering";
    case Status::kRnrRetryExceeded:
      return "the peer posted no receive in time";
    case Status::kResponseTimeout:
      return "a work request took longer than its time limit";
    case Status::kLocalAccess:
      return "a request with immediate data had a wrong key, range or permission";
    case Status::kBadResponse:
      return "a read's response came in packets of the wrong size: the two QPs have different path "
             "MTUs";
  }
  return "unknown";
}

/// One scatter/gather element.
struct Sge {
  uint64_t address;
  uint32_t length;
  uint32_t key;
};

/// A scatter/gather list, addressed as one run of bytes.
class SgeList {
 public:
  /// Takes at most kMaxSges. Empty ones are dropped, so their keys are never checked.
  void assign(std::span<const Sge> sges) {
    count_ = 0;
    bytes_ = 0;
    for (const Sge& sge : sges) {
      if (sge.length > 0) sges_[count_++] = sge;
      bytes_ += sge.length;
    }
  }

  uint64_t bytes() const { return bytes_; }

  /// Null unless there is exactly one.
  const Sge* only() const { return count_ == 1 ? sges_.data() : nullptr; }

  /// Calls `visit(Sge)` for each piece of a range, until it returns false.
  template <class Visitor>
  bool for_each_piece(uint64_t offset, uint64_t length, Visitor visit) const {
    for (uint32_t i = 0; i < count_ && length > 0; ++i) {
      const Sge& sge = sges_[i];
      if (offset >= sge.length) {
        offset -= sge.length;
        continue;
      }
      const auto taken = static_cast<uint32_t>(std::min(length, sge.length - offset));
      if (!visit(Sge{sge.address + offset, taken, sge.key})) return false;
      length -= taken;
      offset = 0;
    }
    return true;
  }

 private:
  uint64_t bytes_ = 0;
  uint32_t count_ = 0;
  std::array<Sge, kMaxSges> sges_;
};

/// The engine copies what the spans point to before the post returns.
struct SendRequest {
  uint64_t bytes() const {
    uint64_t total = inline_data.size();
    for (const Sge& sge : sges) total += sge.length;
    return total;
  }

  uint64_t id = 0;
  Operation operation = Operation::kSend;
  bool signaled = true;
  bool fenced = false;             // Starts only when everything before it has completed.
  bool completion_fenced = false;  // Completes in order even on an unordered queue.
  bool is_inline = false;          // The payload is `inline_data`, not `sges`.
  uint32_t immediate = 0;
  uint32_t rkey = 0;
  uint64_t remote_address = 0;
  uint64_t operand = 0;
  uint64_t compare = 0;
  std::span<const Sge> sges;
  Bytes inline_data;

  /// Unless it is kSuccess, the request is not executed, and completes with this error in its turn.
  Status error = Status::kSuccess;
};

struct ReceiveRequest {
  uint64_t id = 0;
  std::span<const Sge> sges;
  bool completion_fenced = false;
};

struct Completion {
  uint64_t id = 0;
  Status status = Status::kSuccess;
  Operation operation = Operation::kSend;  // For a receive, the operation that consumed it.
  uint32_t length = 0;
  uint32_t immediate = 0;
  uint32_t requests = 1;  // This one, and the unsignaled ones since the last completion.

  /// Qualifies kFlushed as "Complete - flushed" (5.3.3): all its packets had arrived, and it waited
  /// only for an earlier message. The held tail of such a write may never have been stored.
  bool fully_executed = false;

  bool solicited = true;   // MetaRoCE has no such bit, so only a datagram can be otherwise.
  uint32_t source_qp = 0;  // Of a datagram.
};

/// Why a tag entered the error state.
struct Failure {
  Status status = Status::kFlushed;  // kFlushed when the program asked for it.
  bool by_peer_request = false;      // This end was the responder, and sent `status` as a NAK.
  bool completed = false;            // A completion carries the error, so no event need be raised.
  const char* cause = nullptr;       // For the log, where more is known than the status says.
};

inline const char* describe(const Failure& failure) {
  return failure.cause != nullptr ? failure.cause : describe(failure.status);
}

/// Where one tag's results go. The calls must not re-enter the engine.
class TagListener {
 public:
  virtual void on_send_completion(const Completion& completion) = 0;
  virtual void on_receive_completion(const Completion& completion) = 0;
  virtual void on_failure(const Failure& failure) = 0;

  /// While `wanted`, the peer is held until a receive is posted.
  virtual void on_receive_wanted(bool wanted) = 0;

 protected:
  ~TagListener() = default;
};

}  // namespace braid
