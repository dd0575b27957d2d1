#include "apps/braidd/admin/commands.h"

#include <spdlog/spdlog.h>
#include <sys/mman.h>

#include <nlohmann/json.hpp>

#include "drivers/os/error.h"
#include "drivers/os/format.h"

namespace braid::daemon {
namespace {

using Json = nlohmann::ordered_json;
using device::Device;
using device::Refusal;
using device::require;

Json describe(const device::Account& account) {
  const device::Amounts held = account.held();
  const device::Amounts limit = account.limit();
  Json json;
  for (const device::Resource& resource : device::kResources) {
    json[resource.name] = {{"held", held.*resource.amount}, {"limit", limit.*resource.amount}};
  }
  return json;
}

// The library would cast any number to an integer, which for a large real is undefined.
uint64_t whole(const Json& number) {
  require(number.is_number_unsigned(), "expected a whole number that is not negative");
  return number;
}

std::string port_name(const Device& device, size_t plane) {
  return format("{}:{}", device.settings().name, plane);
}

bool is_named(const Device& device, size_t plane, const std::string& name) {
  const PortSettings& port = device.settings().planes[plane].port;
  return name == port_name(device, plane) || name == std::to_string(plane) ||
         name == port.device.substr(0, port.device.find(',')) ||
         IpAddress::parse(name) == port.address.address;
}

Json status_for(Node& node, const Caller& caller) {
  const auto is_shown = [&](uid_t user) { return caller.is_administrator || user == caller.uid; };
  Json status = status_of(node, caller.devices, is_shown);
  status["resources"] = {{"all", describe(*node.account)},
                         {"user", describe(*node.account_of(caller.uid))}};
  return status;
}

Json drain(Node& node, const Json& request) {
  const std::string name = request.at("port");
  std::vector<std::pair<Device*, size_t>> matches;
  for (Device& device : node.devices) {
    for (size_t plane = 0; plane < device.settings().planes.size(); ++plane) {
      if (is_named(device, plane, name)) matches.emplace_back(&device, plane);
    }
  }
  if (matches.size() != 1) {
    throw Refusal(EINVAL, format("{} names {} port; use a name from `braid status`, such as {}",
                                 name, matches.empty() ? "no" : "more than one",
                                 port_name(node.devices.front(), 0)));
  }
  Device& device = *matches.front().first;
  const size_t plane = matches.front().second;
  const bool drained = request.at("drained");
  std::vector<braid_plane_info> others = device.describe_planes();
  others.erase(others.begin() + static_cast<ptrdiff_t>(plane));
  const auto in_use = [](const auto& other) { return other.link_up != 0 && other.drained == 0; };
  require(!drained || std::ranges::any_of(others, in_use),
          "the device has no other working port to take the traffic", EBUSY);
  device.set_drained(plane, drained);
  spdlog::info("{} is {}", port_name(device, plane), drained ? "drained" : "in use again");
  return {{"port", port_name(device, plane)}};
}

Json reload_or_refuse(Node& node) {
  try {
    const Reloaded outcome = reload(node);
    return {{"applied", outcome.applied}, {"need_restart", outcome.need_restart}};
  } catch (const std::runtime_error& error) {
    throw Refusal(dynamic_cast<const UsageError*>(&error) != nullptr ? EINVAL : EIO,
                  format("nothing was reloaded: {}", error.what()));
  }
}

Json retire(Node& node, const Json& request) {
  node.retiring = request.at("retiring");
  spdlog::info(node.retiring ? "retiring: refusing new programs, and ending when idle"
                             : "taking new programs");
  return {{"clients", node.clients.size()}};
}

Json send_echoes(Device& device, const Json& request) {
  const std::optional<IpAddress> peer = IpAddress::parse(request.at("address").get<std::string>());
  require(peer.has_value(), "that is not an IP address");
  Json sent = Json::array();
  for (const Path& path : paths_to(*peer, device.settings())) {
    sent.push_back({{"port", port_name(device, path.plane)},
                    {"address", path.peer.to_string()},
                    {"ticket", device.send_echo(path)}});
  }
  return sent;
}

/// `faults` with those changed that the request names.
FaultSettings changed(FaultSettings faults, const Json& request) {
  for (const auto& [key, chance] : {std::pair("loss", &faults.loss),
                                    {"reorder", &faults.reorder},
                                    {"duplicate", &faults.duplicate},
                                    {"corrupt", &faults.corrupt}}) {
    *chance = request.value(key, *chance);
    require(*chance >= 0 && *chance <= 1, "a share of the packets is from 0 to 1");
  }
  faults.burst.packets = request.value("burst", faults.burst.packets);
  if (request.contains("burst_ns")) faults.burst.time = Nanos(whole(request.at("burst_ns")));
  require(faults.burst.is_valid(), "a mean burst is at most 1000 packets, or 1s");
  if (request.contains("delay_ns")) faults.delay = Nanos(whole(request.at("delay_ns")));
  require(faults.delay >= 0s && faults.delay <= FaultSettings::kMaxDelay, "a delay is at most 1s");
  faults.rate_gbps = request.value("rate_gbps", faults.rate_gbps);
  return faults;
}

}  // namespace

Commands::~Commands() {
  if (captured_ != nullptr) captured_->set_capture(nullptr);
  truncate_reply();
}

// A reply travels in a file, because it can be far longer than a message.
Fd Commands::file_holding(const std::string& text) {
  truncate_reply();
  Fd file(checked(memfd_create("braid-reply", MFD_CLOEXEC), "memfd_create"));
  write_all(file.get(), text);
  lseek(file.get(), 0, SEEK_SET);
  if (!caller_.is_administrator) reply_ = duplicate(file.get());
  return file;
}

// Empties the last reply's file, whose pages count as the daemon's while a client keeps them.
void Commands::truncate_reply() {
  if (reply_ && ftruncate(reply_.get(), 0) == 0) reply_ = Fd();
}

device::Answer Commands::run(Bytes request) {
  try {
    const Json parsed = Json::parse(request);
    const std::string command = parsed.at("command");
    const Json reply = dispatch(command, parsed);
    Fd ring = command == "capture" ? duplicate(capture_->fd()) : Fd();
    return device::Answer(channel::Nothing{},
                          file_holding(reply.dump(-1, ' ', false, Json::error_handler_t::replace)),
                          std::move(ring));
  } catch (const Json::exception& error) {
    throw Refusal(EINVAL, error.what());
  }
}

Json Commands::dispatch(const std::string& command, const Json& request) {
  if (command == "status") return status_for(node_, caller_);
  if (command == "send_echoes") return send_echoes(find_device(request), request);
  if (command == "read_echoes") return read_echoes(request);

  require(caller_.is_administrator,
          "only root and the daemon's own user may do this, on its main socket", EPERM);
  if (command == "reload") return reload_or_refuse(node_);
  if (command == "retire") return retire(node_, request);
  if (command == "drain") return drain(node_, request);
  if (command == "capture") return start_capture(request);
  if (command == "set_faults") return set_faults(request);
  if (command == "hold_faults") return hold_faults(request);
  throw Refusal(EOPNOTSUPP, "braidd " BRAID_VERSION " does not know this command");
}

Device& Commands::find_device(const Json& request) const {
  const std::string name = request.value("device", "");
  for (size_t index = 0; index < node_.devices.size(); ++index) {
    Device& device = node_.devices[index];
    if (caller_.devices[index] && (name.empty() || device.settings().name == name)) return device;
  }
  throw Refusal(EINVAL, format("there is no device {}", name));
}

Json Commands::start_capture(const Json& request) {
  Device& device = find_device(request);
  auto writer = std::make_unique<CaptureWriter>(whole(request.at("count")));
  require(capture_ == nullptr && !device.is_captured(), "another capture is running", EBUSY);
  device.set_capture(writer.get());
  capture_ = std::move(writer);
  captured_ = &device;
  return Json::object();
}

void Commands::require_faults_allowed() const {
  require(caller_.is_administrator, "only root and the daemon's own user may inject faults", EPERM);
  require(node_.config.allow_faults, "the configuration does not have allow_faults: true", EPERM);
}

void Commands::require_qp_faults_allowed() const {
  const std::optional<PortFaults::Hold>& hold = node_.faults.hold();
  if (!hold || hold->qp_faults_user != caller_.uid) require_faults_allowed();
}

Json Commands::set_faults(const Json& request) {
  require_faults_allowed();
  Device& device = find_device(request);
  const size_t planes = device.settings().planes.size();
  const size_t first = whole(request.value("plane", Json(0U)));
  require(first < planes, "there is no such plane");
  for (size_t plane = first; plane < (request.contains("plane") ? first + 1 : planes); ++plane) {
    node_.faults.set_standing(device, plane,
                              changed(node_.faults.standing(device, plane), request));
  }
  return Json::object();
}

// Replaces all that this connection held before.
Json Commands::hold_faults(const Json& request) {
  require_faults_allowed();
  const std::optional<PortFaults::Hold>& current = node_.faults.hold();
  require(!current || current->holder == this, "another sweep holds this daemon's faults", EBUSY);
  PortFaults::Hold hold{.holder = this, .faults = changed({}, request)};
  if (request.contains("device")) hold.device = &find_device(request);
  if (request.contains("qp_faults_uid")) hold.qp_faults_user = whole(request.at("qp_faults_uid"));
  node_.faults.set_hold(hold);
  return Json::object();
}

void Commands::release_faults() {
  const std::optional<PortFaults::Hold>& current = node_.faults.hold();
  if (current && current->holder == this) node_.faults.set_hold(std::nullopt);
}

Json Commands::read_echoes(const Json& request) {
  Json answers = Json::array();
  for (const Json& ticket : request.at("tickets")) {
    const std::optional<Device::EchoAnswer> answer =
        find_device(request).echo_answer(whole(ticket));
    answers.push_back(answer ? Json{{"rtt_ns", answer->round_trip.count()},
                                    {"active_ports", answer->active_ports},
                                    {"flows", answer->flow_count}}
                             : Json());
  }
  return answers;
}

}  // namespace braid::daemon
