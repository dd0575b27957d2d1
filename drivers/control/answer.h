#pragma once

#include "drivers/channel/socket.h"
#include "drivers/memory/page_work.h"

namespace braid::device {

/// The reply to a request that has succeeded.
struct Answer {
  Answer() = default;

  template <class Reply, class... Fds>
  explicit Answer(Reply reply, Fds... descriptors) : fds{std::move(descriptors)...} {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&reply);  // Padding would leak our stack to the client.
#endif
    body.assign(bytes_of(reply).begin(), bytes_of(reply).end());
  }

  std::vector<uint8_t> body;
  std::array<Fd, channel::Message::kMaxFds> fds;
  PageWork page_work;  // The reply is sent once this has run.
};

}  // namespace braid::device
