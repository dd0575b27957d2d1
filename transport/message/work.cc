#include "transport/message/work.h"

namespace braid {

const char* describe(Status status) {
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
      return "the responder found the request invalid";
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
  }
  return "unknown";
}

}  // namespace braid
