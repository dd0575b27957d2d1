// Work requests and completions: the engine's side of the verbs.
#pragma once

#include <cstdint>
#include <span>

#include "transport/base/bytes.h"

namespace braid {

inline constexpr uint32_t kMaxSges = 16;
inline constexpr uint32_t kMaxInlineBytes = 512;
inline constexpr uint32_t kMaxCarriedBytes = 120;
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
const char* describe(Status status);

/// One scatter/gather element.
struct Sge {
  uint64_t address;
  uint32_t length;
  uint32_t key;
};

/// The engine copies what the spans point to before the post returns.
struct SendRequest {
  uint64_t id = 0;
  Operation operation = Operation::kSend;
  bool signaled = true;
  bool fenced = false;             // Starts only when everything before it has completed.
  bool completion_fenced = false;  // Completes in order even on an unordered queue.
  bool is_inline = false;          // The payload is `inline_data`, not `segments`.
  bool may_carry = false;          // Its completion may carry the response.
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
  bool may_carry = false;  // Its completion may carry the message.
};

/// A short payload that a successful completion brings with it, to spare the copy into the program.
/// Whoever takes the completion stores it. It lasts only as long as the call that reports it.
struct Carried {
  Bytes payload;
  uint64_t address = 0;  // In the program.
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
  Carried carried;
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
