// Connection set-up: two managers, programs that call them in any order, and a network that loses,
// repeats, changes and invents their messages.

#include <deque>

#include "drivers/common/refusal.h"
#include "drivers/control/cm/manager.h"
#include "test/fuzz/input.h"

namespace braid::fuzz {
namespace {

using channel::CmCall;
using channel::CmReport;
using Verb = CmCall::Verb;

constexpr size_t kMaxHeld = 32;
constexpr size_t kMaxChannels = 4;  // Of one program.
constexpr uint8_t kDevices = 2;
constexpr uint16_t kPort = 7174;

IpAddress address_of(uint8_t host, uint8_t device) {
  return IpAddress::from_v4({10, device, 0, static_cast<uint8_t>(1 + host)});
}

struct Letter {
  uint8_t device;
  IpAddress source;
  uint8_t to_host;
  std::vector<uint8_t> bytes;
};

struct Program {
  uint8_t host;
  DeviceSet devices;
  std::vector<uint32_t> channels;
  std::vector<uint32_t> ids;  // All that it has been told of.
};

class Cluster {
 public:
  explicit Cluster(Input& input) : input_(input) {
    for (uint8_t host = 0; host < 2; ++host) {
      std::vector<device::DeviceSettings> devices(kDevices);
      for (uint8_t device = 0; device < kDevices; ++device) {
        devices[device].planes = {{.port = {.address = {address_of(host, device), 120}}}};
      }
      managers_.emplace_back(devices, [this, host](size_t via, const IpAddress& to, Bytes bytes) {
        check(via < kDevices && bytes.size() == sizeof(cm::Message), "a message is whole");
        if (held_.size() == kMaxHeld) return;
        held_.push_back({static_cast<uint8_t>(via),
                         address_of(host, via),
                         to == address_of(1, via),
                         {bytes.begin(), bytes.end()}});
      });
    }
  }

  void step() {
    Program& program = programs_[input_.below(programs_.size())];
    switch (input_.below(12)) {
      case 0:
        return listen(program);
      case 1:
        return connect(program);
      case 2:
      case 3:
        return answer_event(program);
      case 4:
      case 5:
        call(program, any_call(program));
        return;
      case 6:
        return wait(input_.time(70s));
      case 7:
        if (input_.rarely()) end(program);
        return;
      default:
        return release();
    }
  }

  void finish() {
    for (Program& program : programs_) end(program);
    wait(cm::Handshake::kLongestWait);
    for (const cm::Manager& manager : managers_) {
      check(manager.id_count() == 0 && manager.next_deadline() == kNever &&
                manager.addresses().listening_ports(0).empty(),
            "ids end a while after their programs");
    }
  }

 private:
  /// Nothing but a Refusal may come out of the manager.
  std::optional<CmReport> call(Program& program, const CmCall& request) {
    if (request.verb == Verb::kCreateChannel && program.channels.size() == kMaxChannels) return {};
    try {
      Fd pipe;
      const CmReport report =
          managers_[program.host].serve(&program, request, now_, pipe, program.devices);
      note(program, request, report);
      return report;
    } catch (const device::Refusal&) {
      return {};
    }
  }

  static void note(Program& program, const CmCall& request, const CmReport& report) {
    const auto knows = [&](uint32_t id) { return std::ranges::count(program.ids, id) > 0; };
    if (report.handle == 0) return;
    if (request.verb == Verb::kCreateChannel) {
      program.channels.push_back(report.handle);
    } else if (request.verb == Verb::kCreateId || report.listener != 0) {
      check(report.listener == 0 || knows(report.listener), "requests come to one's own listener");
      program.ids.push_back(report.handle);
    } else if (request.verb == Verb::kTakeEvent) {
      check(knows(report.handle), "a program hears only of its own ids");
    }
    check(program.devices[0] || report.local.address != address_of(program.host, 0),
          "a program uses only the devices that it is offered");
  }

  uint32_t some_channel(Program& program) {
    if (program.channels.empty()) call(program, {Verb::kCreateChannel});
    return input_.one_of(program.channels);
  }

  uint32_t create_id(Program& program) {
    const uint32_t space = input_.rarely() ? RDMA_PS_UDP : RDMA_PS_TCP;
    return call(program, {Verb::kCreateId, some_channel(program), space})
        .value_or(CmReport{})
        .handle;
  }

  channel::CmEndpoint some_endpoint(uint8_t host) {
    return {input_.one_of({address_of(host, 1), address_of(host, 0), IpAddress{},
                           address_of(1 - host, 1), IpAddress::from_v4({127, 0, 0, 1}),
                           IpAddress::from_v4({192, 0, 2, 1})}),
            input_.one_of<uint16_t>({kPort, kPort + 1, 0})};
  }

  void listen(Program& program) {
    const uint32_t id = create_id(program);
    call(program, {Verb::kBind, id, 0, some_endpoint(program.host)});
    call(program, {Verb::kListen, id, input_.below(3)});
  }

  void connect(Program& program) {
    const uint32_t id = create_id(program);
    call(program, {Verb::kResolveAddress, id, 0, some_endpoint(1 - program.host)});
    call(program, {Verb::kResolveRoute, id, 100});
    call(program, {Verb::kConnect, id, input_.rarely()});
  }

  /// Takes events until one calls for an answer, and usually gives that.
  void answer_event(Program& program) {
    const uint32_t channel = some_channel(program);
    for (;;) {
      const CmReport event = call(program, {Verb::kTakeEvent, channel}).value_or(CmReport{});
      if (event.handle == 0) return;
      const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
      if (!is_request && event.event != RDMA_CM_EVENT_CONNECT_RESPONSE) continue;
      const Verb verb = input_.one_of({is_request ? Verb::kAccept : Verb::kEstablish, Verb::kReject,
                                       Verb::kDisconnect, Verb::kDestroyId, Verb::kListen});
      call(program, {verb, event.handle});
      return;
    }
  }

  CmCall any_call(Program& program) {
    Program& named = input_.rarely() ? programs_[input_.below(programs_.size())] : program;
    CmCall request{.verb = static_cast<Verb>(input_.below(17))};
    request.handle =
        request.verb <= Verb::kCreateId ? some_channel(named) : input_.one_of(named.ids);
    request.argument = request.verb == Verb::kMigrate ? some_channel(named) : input_.byte();
    request.endpoint = some_endpoint(program.host);
    input_.spoil(bytes_of(request).first(offsetof(CmCall, offer)));
    return request;
  }

  void end(Program& program) {
    managers_[program.host].release(&program, now_);
    program.channels.clear();
  }

  void release() {
    if (held_.empty()) return;
    const auto chosen = held_.begin() + input_.below(held_.size());
    Letter letter = *chosen;
    if (!input_.rarely()) held_.erase(chosen);
    if (input_.rarely()) letter.bytes[offsetof(cm::Message, kind)] = input_.below(10);
    if (input_.rarely()) letter.device = input_.below(kDevices);
    if (input_.rarely()) letter.source = address_of(input_.below(3), input_.below(kDevices));
    if (input_.rarely()) letter.bytes.resize(input_.byte());
    input_.spoil(MutableBytes(letter.bytes)
                     .first(std::min(letter.bytes.size(), offsetof(cm::Message, reserved))));
    letter.bytes.shrink_to_fit();
    managers_[letter.to_host].on_message(letter.device, letter.source, letter.bytes, now_);
  }

  void wait(Nanos time) {
    now_ += time;
    for (cm::Manager& manager : managers_) manager.run_timers(now_);
  }

  Input& input_;
  std::deque<Letter> held_;
  std::deque<cm::Manager> managers_;
  std::array<Program, 3> programs_{{{0, kAllDevices}, {1, kAllDevices}, {0, DeviceSet(0b10)}}};
  Nanos now_ = 1s;
};

}  // namespace

void run(Input input) {
  Cluster cluster(input);
  while (!input.empty()) cluster.step();
  cluster.finish();
}

}  // namespace braid::fuzz
