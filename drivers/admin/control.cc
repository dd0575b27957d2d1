#include "drivers/admin/control.h"

#include <cstring>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

constexpr Nanos kReplyTimeout = 30s;

}  // namespace

Control::Control(std::string socket) : path_(std::move(socket)) {
  if (const int error = channel::connect_to(path_.c_str(), socket_)) {
    throw std::runtime_error(format("cannot reach braidd at {}: {} (start it, or set {})", path_,
                                    std::strerror(error), channel::kSocketVariable));
  }
  channel::Hello hello{};
  const channel::Message reply = exchange(channel::Hello::kType, bytes_of(hello));
  device_count_ = reply.body_as<channel::Hello::Reply>().device_count;
}

std::vector<channel::DeviceInfo> Control::devices() {
  std::vector<channel::DeviceInfo> devices;
  for (channel::DescribeDevice request{0}; request.index < device_count_; ++request.index) {
    const channel::Message reply = exchange(channel::DescribeDevice::kType, bytes_of(request));
    devices.push_back(reply.body_as<channel::DeviceInfo>());
  }
  return devices;
}

Json Control::call(const Json& request) {
  const std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (text.size() > channel::Message::kMaxBodyBytes) throw UsageError("an argument is too long");
  channel::Message reply = exchange(channel::Type::kCommand,
                                    {reinterpret_cast<const uint8_t*>(text.data()), text.size()});
  descriptor_ = std::move(reply.fds[1]);
  return Json::parse(read_all(reply.fds[0].get()));
}

channel::Message Control::exchange(channel::Type type, Bytes body) {
  channel::Message reply;
  int error = channel::send_message(fd(), static_cast<uint32_t>(type), body);
  if (error == 0 || error == EPIPE) {  // A daemon sends its reason before it hangs up.
    error = await_readable(fd(), kReplyTimeout) ? channel::receive_message(fd(), reply) : ETIMEDOUT;
  }
  if (error != 0) throw_errno(format("braidd at {} did not answer", path_), error);
  if (reply.code == 0) return reply;
  const std::string why(reply.body.begin(), reply.body.begin() + reply.size);
  if (reply.code == EINVAL) throw UsageError(why);
  throw std::runtime_error(why);
}

}  // namespace braid::cli
