#include "perf/sweep/link.h"

#include <sys/socket.h>

#include <array>

#include "drivers/os/system.h"

namespace braid::sweep {

void Link::send(const Json& message) {
  const std::string line = message.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
}

bool Link::has_input(Nanos wait) const { return !unread_.empty() || await_readable(fd(), wait); }

std::optional<Json> Link::receive(Nanos limit) {
  const Nanos deadline = monotonic_now() + limit;
  size_t end = 0;
  while ((end = unread_.find('\n')) == std::string::npos && unread_.size() < kMaxMessageBytes) {
    if (!await_readable(fd(), std::max(deadline - monotonic_now(), 0ns))) {
      throw std::runtime_error("no message came in time");
    }
    std::array<char, 4096> piece;
    const ssize_t size = TEMP_FAILURE_RETRY(read(fd(), piece.data(), piece.size()));
    if (size <= 0) return std::nullopt;
    unread_.append(piece.data(), size);
  }
  // Copying or printing JSON recurses, so deep nesting is left out.
  const auto is_shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 8; };
  Json message = Json::parse(unread_.substr(0, end), is_shallow, false);
  if (end == std::string::npos || !message.is_object()) {
    throw std::runtime_error("what came is not a message of `braid sweep`");
  }
  unread_.erase(0, end + 1);
  return message;
}

}  // namespace braid::sweep
