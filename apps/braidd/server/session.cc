#include "apps/braidd/server/session.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <linux/sockios.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <ranges>

#include "drivers/channel/request_bytes.h"
#include "drivers/os/format.h"

namespace braid::daemon {
namespace {

using channel::Type;
using device::Answer;
using device::Refusal;
using device::require;

// Descriptors: the socket, the pidfd, the last command's reply file, and three in an unread reply.
constexpr device::Amounts kCostOfConnection{.connections = 1, .descriptors = 6};

// A connection may hold this share of what its user's other connections have left.
constexpr double kConnectionShare = 0.9;

device::Identity identify(const Caller& caller, std::shared_ptr<device::Account> user) {
  std::string program = "a program";
  std::getline(std::ifstream(format("/proc/{}/comm", caller.pid)), program);
  std::ranges::replace_if(program, [](char c) { return !absl::ascii_isprint(c); }, '?');
  return {.pid = caller.pid,
          .uid = caller.uid,
          .program = program,
          .account =
              std::make_shared<device::Account>("this program", std::move(user), kConnectionShare)};
}

bool refuse(int socket, int error, std::string_view why) {
  const size_t size = std::min(why.size(), channel::Message::kMaxBodyBytes);
  return channel::send_message(socket, error,
                               {reinterpret_cast<const uint8_t*>(why.data()), size}) == 0;
}

// The version comes first, because another version's Hello may have another size.
void check_format(const channel::Message& request) {
  const auto type = static_cast<Type>(request.code);
  if (type == Type::kHello && request.size >= sizeof(uint32_t)) {
    if (const auto version = request.body_as<uint32_t>(); version != channel::kVersion) {
      throw Refusal(EPROTONOSUPPORT,
                    format("this program speaks version {} of the daemon's channel, and braidd {} "
                           "speaks {}; upgrade {}",
                           version, BRAID_VERSION, channel::kVersion,
                           version < channel::kVersion ? "the program's copy of Braid" : "braidd"));
    }
  }
  if (type == Type::kCommand) return;
  const size_t bytes = channel::request_bytes(type);
  require(bytes != 0, "the daemon knows no such request", EOPNOTSUPP);
  require(request.size == bytes, "the request has the wrong size", EPROTO);
}

bool send_reply(int socket, const Answer& reply) {
  const auto& [first, second, third] = reply.fds;
  return channel::send_message(socket, 0, reply.body, {first.get(), second.get(), third.get()}) ==
         0;
}

// Closing a socket with its Hello unread would reset it, and the reason would be lost.
device::Charge charge_or_refuse(int socket, std::shared_ptr<device::Account> user) {
  try {
    return device::Charge(std::move(user), kCostOfConnection);
  } catch (const Refusal& refusal) {
    shutdown(socket, SHUT_RD);
    channel::Message hello;
    channel::receive_message(socket, hello);
    refuse(socket, refusal.error, refusal.what());
    throw;
  }
}

}  // namespace

Session::Session(Fd socket, Node& node, const std::optional<DeviceSet>& for_jobs)
    : socket_(std::move(socket)),
      node_(node),
      caller_(socket_.get(), node, for_jobs),
      charge_(charge_or_refuse(socket_.get(), node.account_of(caller_.uid))),
      identity_(identify(caller_, charge_.account())),
      process_(open_process(identity_.pid)),
      devices_(caller_.devices),
      commands_(node, caller_) {
  if (!process_) identity_.pid = 0;
}

void Session::end() {
  commands_.release_faults();
  PageWork work = close_device().page_work;
  if (work.is_long()) background_.start([work = std::move(work)]() mutable { work.run(); });
  node_.rdma_cm.release(this, monotonic_now());
  shutdown(socket(), SHUT_RDWR);
}

bool Session::has_unread_reply() const {
  int bytes = 0;
  return ioctl(socket(), SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

bool Session::serve() {
  channel::Message request;
  const int failure = channel::receive_message(socket(), request);
  if (failure == EAGAIN) return true;
  if (failure == 0 && static_cast<Type>(request.code) == Type::kRaiseCqEvent) {
    if (client_ != nullptr && request.size == sizeof(channel::RaiseCqEvent)) {
      client_->raise_cq_event(request.body_as<channel::RaiseCqEvent>().handle);
    }
    return true;
  }
  if (owes_reply_ || has_unread_reply()) return false;
  if (failure == EMFILE)
    return refuse(socket(), failure, "the daemon cannot take those descriptors");
  if (failure != 0) return false;
  try {
    return finish(answer(request));
  } catch (const Refusal& refusal) {
    spdlog::debug("refused {} (pid {}): {}", identity_.program, identity_.pid, refusal.what());
    return refuse(socket(), refusal.error, refusal.what());
  } catch (const std::exception& error) {
    spdlog::warn("cannot serve {} (pid {}): {}", identity_.program, identity_.pid, error.what());
    return refuse(socket(), ENOMEM, error.what());
  }
}

// Runs the reply's page work and sends the reply. Only this client waits for long page work, so
// when its ibv_dereg_mr returns, the daemon holds none of the MR's memory.
bool Session::finish(Answer reply) {
  if (!reply.page_work.is_long()) {
    reply.page_work.run();
    return send_reply(socket(), reply);
  }
  owes_reply_ = true;
  background_.start([this, reply = std::move(reply)]() mutable {
    reply.page_work.run();
    owes_reply_ = false;
    if (!send_reply(socket(), reply)) shutdown(socket(), SHUT_RDWR);
  });
  return true;
}

Answer Session::answer(const channel::Message& request) {
  const auto type = static_cast<Type>(request.code);
  check_format(request);
  if (type == Type::kHello) return greet(request.body_as<channel::Hello>());
  require(greeted_, "a connection begins with its version", EPROTO);
  switch (type) {
    case Type::kCommand:
      return commands_.run(Bytes(request.body).first(request.size));
    case Type::kDescribeDevice: {
      const uint32_t index = request.body_as<channel::DescribeDevice>().index;
      require(index < offered().size(), "there is no such device", ENODEV);
      return Answer(offered()[index]->describe());
    }
    case Type::kOpenDevice:
      return open_device(request.body_as<channel::OpenDevice>());
    case Type::kConnectionManager: {
      Fd pipe;
      const channel::CmReport report =
          node_.rdma_cm.serve(this, request.body_as<channel::CmCall>(), monotonic_now(), pipe,
                              devices_, identity_.account);
      return Answer(report, std::move(pipe));
    }
    case Type::kCloseDevice:
      return close_device();
    case Type::kSetQpFaults:
      commands_.require_qp_faults_allowed();
      [[fallthrough]];
    default:
      require(client_ != nullptr, "no device is open", EPROTO);
      return client_->serve(request);
  }
}

Answer Session::greet(const channel::Hello& hello) {
  require(devices_.any(),
          "no RDMA device: each of braidd's is for a group that this program is not in", EACCES);
  keep_only({hello.devices.data(), strnlen(hello.devices.data(), hello.devices.size())});
  greeted_ = true;
  return Answer(channel::Hello::Reply{static_cast<uint32_t>(offered().size())});
}

std::vector<device::Device*> Session::offered() const {
  std::vector<device::Device*> devices;
  for (size_t index = 0; index < node_.devices.size(); ++index) {
    if (devices_[index]) devices.push_back(&node_.devices[index]);
  }
  return devices;
}

void Session::keep_only(std::string_view names) {
  std::map<std::string, size_t> known;
  for (size_t index = 0; index < node_.devices.size(); ++index) {
    if (devices_[index]) known[node_.devices[index].settings().name] = index;
  }
  DeviceSet kept;
  for (const absl::string_view each :
       absl::StrSplit(std::string(names), absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const auto found = known.find(std::string(each));
    if (found == known.end()) {
      throw Refusal(ENODEV, format("no RDMA device: {} names '{}', and the daemon offers {}",
                                   channel::kDevicesVariable, absl::CHexEscape(each),
                                   fmt::join(known | std::views::keys, ", ")));
    }
    kept.set(found->second);
  }
  if (kept.any()) devices_ = kept;
}

Answer Session::open_device(const channel::OpenDevice& open) {
  require(client_ == nullptr, "a device is already open", EPROTO);
  const std::string_view name(open.name.data(), strnlen(open.name.data(), open.name.size()));
  const std::vector<device::Device*> devices = offered();
  const auto found = std::ranges::find_if(
      devices, [&](const device::Device* each) { return each->settings().name == name; });
  require(found != devices.end(), "the daemon does not offer this device", ENODEV);
  // A program that is already running may open more, or it could not finish.
  const auto is_ours = [&](const device::Client* client) {
    return identity_.pid != 0 && client->identity().pid == identity_.pid;
  };
  require(!node_.retiring || std::ranges::any_of(node_.clients, is_ours),
          "braidd is about to be restarted, and takes no new programs", EBUSY);

  client_ = std::make_unique<device::Client>(**found, identity_);
  node_.clients.push_back(client_.get());
  spdlog::debug("{} (pid {}) opened {}", identity_.program, identity_.pid, name);
  return client_->welcome(found - devices.begin());
}

Answer Session::close_device() {
  Answer closed;
  if (client_ != nullptr) closed.page_work = client_->mrs().final_page_work();
  std::erase(node_.clients, client_.get());
  client_.reset();
  return closed;
}

}  // namespace braid::daemon
