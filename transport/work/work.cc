#include "transport/work/work.h"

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

}  // namespace braid
