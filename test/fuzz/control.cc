// The daemon's socket: two connections to a whole node with its workers running. Requests come in
// any order, name each other's objects, are spoilt or cut short, and bring the wrong descriptors.
// The clients' copiers are late, fail, and scribble on their staging rings.

#include <fcntl.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <map>
#include <nlohmann/json.hpp>

#include "apps/braidd/server/session.h"
#include "drivers/channel/request_bytes.h"
#include "drivers/channel/staging.h"
#include "test/fuzz/client.h"
#include "test/fuzz/memory_port.h"

namespace braid::fuzz {
namespace {

using namespace channel;

constexpr uint32_t kMemoryBytes = 16384;
const IpAddress kSelf = IpAddress::from_v4({127, 0, 0, 2});

/// A session logs any exception that is not a Refusal, and carries on.
class SurpriseDetector final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string text(message.payload.begin(), message.payload.end());
    check(!text.starts_with("cannot serve"), text.c_str());
  }
  void flush_() override {}
};

daemon::Config node_config(uint32_t workers) {
  static const daemon::Config kConfig = daemon::read_config(yaml::Value::parse(R"(
    allow_faults: true
    devices:
      - name: braid0
        ports:
          - {driver: udp, device: lo, address: 127.0.0.2}
          - {driver: udp, device: lo, address: 127.1.0.2, plane_prefix: 127.1.0.0/16}
    )",
                                                                               "the fuzzer"));
  daemon::Config config = kConfig;
  config.devices[0].workers = workers;
  for (auto& plane : config.devices[0].planes) plane.port.queues = workers;
  return config;
}

device::PortQueues open_memory_port(const PortSettings& settings) {
  device::PortQueues queues(settings.queues);
  for (auto& queue : queues) queue = std::make_unique<MemoryPort>(settings.address.address);
  return queues;
}

ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

struct Queue {
  uint32_t handle = 0;
  uint32_t number = 0;
  bool is_ud = false;
  uint32_t worker = 0;
  Rings rings;
};

/// One client, and all that it has been given. It goes on using what it has destroyed.
class Connection {
 public:
  Connection(daemon::Node& node, Input& input, const std::optional<DeviceSet>& for_jobs)
      : input_(input) {
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()) == 0, "socketpair");
    socket_ = Fd(ends[0]);
    session_.emplace(Fd(ends[1]), node, for_jobs);
  }

  void open() {
    Hello hello{};
    if (input_.rarely()) std::ranges::copy("braid0, braid1", hello.devices.begin());
    ask(hello);
    const auto opened = ask(OpenDevice{{"braid0"}});
    if (!opened) return;
    header_ = Mapping(reply_.fds[0].get(), ClientHeader::bytes_for(opened->workers));
    queues_.clear();
    for (const uint32_t kind : {0, 3, 1, 2, 4}) create(kind);
  }

  void step() {
    switch (input_.below(14)) {
      case 0:
        return connect_pair();
      case 1:
      case 2:
        return post();
      case 3:
        return create(input_.below(8));
      case 4:
        return modify(input_.one_of(queues_), static_cast<ibv_qp_state>(input_.below(8)));
      case 5:
        return adjust();
      case 6:
        return name_any_object();
      case 7:
        return command();
      case 8:
        return send_anything();
      case 9:
        return destroy();
      case 10:
        return name_paths(create_qp(false));
      case 11:
        return post();
      case 12:
        return play_copiers();
      default:
        if (input_.rarely()) open();
        if (input_.rarely()) check(ftruncate(memory_file_.get(), input_.byte() << 8) == 0, "size");
    }
  }

 private:
  uint64_t address() const { return reinterpret_cast<uint64_t>(memory_.data()); }

  /// Reports the posted copies as made, or the first as failed, and makes none.
  void play_copiers() {
    for (const auto& [worker, ring] : staging_) {
      auto& header = ring.as<StagingHeader>();
      if (input_.rarely()) {
        header.good_bytes = input_.any<uint16_t>();
        header.stopped = 1;
      } else {
        header.finished = header.posted.load();
      }
      if (input_.rarely()) input_.spoil(MutableBytes(ring.data(), offsetof(StagingHeader, copies)));
      if (input_.rarely()) input_.spoil(bytes_of(header.copy_at(header.posted - 1)));
    }
  }

  /// Whether it was carried out.
  bool exchange(Type type, std::vector<uint8_t> body, int fd = -1) {
    if (!session_) return false;
    if (input_.byte() >= 192) {
      input_.spoil(body);
      fd = input_.one_of({fd, -1, memory_file_.get(), socket_.get()});
    }
    // A request that is to be repeated may also be followed by any other.
    for (int tries = 1 + input_.below(4); tries > 0; --tries) {
      if (!deliver(type, body, fd)) return false;
      if (reply_.code != kRepeatRequest) break;
      play_copiers();
    }
    return reply_.code == 0;
  }

  /// Whether there is a reply.
  bool deliver(Type type, Bytes body, int fd) {
    check(send_message(socket_.get(), static_cast<uint32_t>(type), body, {fd}) == 0, "it reads");
    if (!session_->serve()) {
      session_.reset();
      return false;
    }
    if (type == Type::kRaiseCqEvent) return false;
    check(receive_message(socket_.get(), reply_) == 0, "every request is answered");
    check(reply_.code == 0 || reply_.size > 0, "a refusal says why");
    return true;
  }

  template <class Request>
  std::optional<typename Request::Reply> ask(Request request, int fd = -1) {
    const Bytes body = bytes_of(request);
    if (!exchange(Request::kType, {body.begin(), body.end()}, fd)) return std::nullopt;
    return reply_.body_as<typename Request::Reply>();
  }

  void keep(std::vector<uint32_t>& handles, const auto& reply) {
    if (!reply) return;
    handles.push_back(reply->handle);
    all_handles_.push_back(reply->handle);
  }

  void create(uint32_t kind) {
    const uint32_t pd = input_.one_of(pds_);
    switch (kind) {
      case 0:
        return keep(pds_, ask(CreatePd{}));
      case 1:
        return keep(cqs_, ask(CreateCq{input_.one_of({16U, 1U}), input_.one_of(channels_)}));
      case 2: {
        const uint32_t replaces = input_.rarely() ? input_.one_of(keys_) : 0;
        struct stat file{};
        check(fstat(memory_file_.get(), &file) == 0, "fstat");
        Register request{address(), kMemoryBytes, address(), pd, 0xf, replaces};
        request.file_device = file.st_dev;
        request.file_inode = file.st_ino;
        keep(keys_, ask(request, input_.flag() ? memory_file_.get() : -1));
        if (input_.rarely())
          ask(AddReduceKey{input_.one_of(keys_), input_.below(5), input_.below(5)});
        return;
      }
      case 3:
        return keep(channels_, ask(CreateChannel{}));
      case 4:
        return keep(addresses_, ask(CreateAddress{pd, vector_to(kSelf)}));
      case 5:
        return keep(srqs_, ask(CreateSrq{pd, 4, 1}));
      default:
        create_qp(input_.rarely());
    }
  }

  void destroy() {
    const auto [type, handle] = input_.one_of<std::pair<Type, uint32_t>>(
        {{Type::kDestroyQp, input_.one_of(queues_).handle},
         {Type::kDeregister, input_.one_of(keys_)},
         {Type::kDestroyAddress, input_.one_of(addresses_)},
         {Type::kDestroySrq, input_.one_of(srqs_)},
         {Type::kDestroyCq, input_.one_of(cqs_)},
         {Type::kDestroyChannel, input_.one_of(channels_)},
         {Type::kDestroyPd, input_.one_of(pds_)}});
    std::vector<uint8_t> body(sizeof handle);
    store(body.data(), handle);
    exchange(type, std::move(body));
  }

  Queue create_qp(bool is_ud) {
    const uint32_t cq = input_.one_of(cqs_);
    CreateQp request{input_.one_of(pds_), cq, cq, some_capacity(input_)};
    request.is_ud = is_ud;
    if (input_.rarely()) request.srq = input_.one_of(srqs_);
    if (input_.rarely()) {
      request.adds_tag = 1;
      request.tagged_number = input_.one_of(queues_).number | input_.below(3) << kTagShift;
    }
    const auto made = ask(request);
    if (!made) return {};
    Mapping& chunk = chunks_.emplace_back(reply_.fds[0].get(), made->place.chunk_bytes);
    const Rings rings{chunk.data() + made->place.offset, made->capacity};
    check(chunk && made->place.offset + rings.bytes().size() <= chunk.size(), "rings fit a chunk");
    staging_[made->worker] = Mapping(reply_.fds[2].get(), StagingHeader::kFileBytes);
    all_handles_.push_back(made->handle);
    return queues_.emplace_back(
        Queue{made->handle, made->qp_number, request.is_ud != 0, made->worker, rings});
  }

  void modify(const Queue& queue, ibv_qp_state state, uint32_t peer_qp = 0) {
    ModifyQp request = move_to(state, queue.is_ud, kSelf, peer_qp);
    request.handle = queue.handle;
    ask(request);
  }

  /// As pairs, or as pools of planes and of peers.
  void name_paths(const Queue& queue) {
    modify(queue, IBV_QPS_INIT);
    for (uint32_t left = 1 + input_.below(4); left > 0; --left) {
      ModifyQp request{queue.handle, IBV_QP_AV, {.ah_attr = vector_to(kSelf)}};
      ibv_ah_attr& vector = request.attributes.ah_attr;
      vector.grh.sgid_index = input_.one_of<uint8_t>({0, 1, UINT8_MAX});
      if (vector.grh.sgid_index == UINT8_MAX) vector.port_num = UINT8_MAX;
      if (input_.flag()) std::ranges::fill(vector.grh.dgid.raw, UINT8_MAX);
      ask(request);
    }
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) modify(queue, state, queue.number);
  }

  void connect_pair() {
    const bool is_ud = input_.below(4) == 1;
    const std::array pair{create_qp(is_ud), create_qp(is_ud)};
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      modify(pair[0], state, pair[1].number);
      modify(pair[1], state, pair[0].number);
    }
    for (uint32_t left = input_.below(4); left > 0; --left) post();
  }

  // The request that follows makes the worker take the entry, and shows that it still answers.
  void post() {
    const Queue queue = input_.one_of(queues_);
    if (queue.handle == 0) return;
    const auto some_range = [&](uint32_t length) {
      return Sge{address() + (input_.flag() ? kMemoryBytes - length : 0), length,
                 input_.one_of(keys_)};
    };
    SendWqe entry{};
    entry.set_destination(input_.one_of(addresses_), input_.one_of(queues_).number, kQkey);
    input_.flag() ? queue.rings.post_receive(input_, some_range)
                  : queue.rings.post_send(input_, entry, some_range);
    const uint32_t slot = input_.rarely() ? Doorbell::kFirstSrq : slot_of(queue.handle);
    header_.as<ClientHeader>().doorbell(queue.worker).ring(slot);
    if (input_.rarely()) input_.spoil(MutableBytes(header_.data(), header_.size()));
    for (uint32_t rounds = 1 + input_.below(4); rounds > 0; --rounds) {
      ask(QueryQp{queue.handle});
      if (!input_.rarely()) play_copiers();
    }
  }

  void adjust() {
    const uint32_t qp = input_.one_of(queues_).handle;
    switch (input_.below(5)) {
      case 0:
        ask(SetQpOptions{qp, {input_.below(4), "baseline", input_.below(4)}});
        break;
      case 1:
        ask(SetQpFaults{qp, {input_.below(3) / 2.0, input_.below(3) * 2.0, input_.byte()}});
        break;
      case 2:
        ask(SwapCqRings{input_.one_of(cqs_), input_.one_of(cqs_), input_.byte()});
        break;
      case 3:
        ask(ArmSrq{input_.one_of(srqs_), input_.below(6)});
        break;
      default:
        ask(CmCall{static_cast<CmCall::Verb>(input_.below(16)), 1, RDMA_PS_TCP});
    }
  }

  /// Every type of request, known or not. Most take only a handle or an index.
  void name_any_object() {
    std::array<uint32_t, 2> words{input_.rarely() ? 0 : input_.one_of(all_handles_),
                                  input_.below(4)};
    const auto type = static_cast<Type>(input_.below(64));
    const Bytes bytes = bytes_of(words);
    std::vector body(bytes.begin(), bytes.end());
    body.resize(request_bytes(type));
    exchange(type, std::move(body));
  }

  void send_anything() {
    const auto type = static_cast<Type>(input_.below(64));
    const Bytes bytes = input_.bytes(input_.byte());
    std::vector body(bytes.begin(), bytes.end());
    if (!input_.rarely() && request_bytes(type) > 0) body.resize(request_bytes(type));
    if (input_.rarely()) body.resize(Message::kMaxBodyBytes + input_.below(2), input_.byte());
    exchange(type, std::move(body));
  }

  void command() {
    using nlohmann::json;
    static const json kEveryKey = json::parse(R"({"device": "braid0", "plane": 1, "count": 4,
        "port": "braid0:1", "drained": true, "retiring": false, "address": "127.0.0.2",
        "tickets": [1, 2], "loss": 0.25, "reorder": 0.25, "duplicate": 0.25, "corrupt": 0.25,
        "delay_ns": 1000, "rate_gbps": 1, "qp_faults_uid": 1})");
    static const json kOddValues = json::parse(R"([null, true, false, 0, -1, 2, 1e-300, 1e300,
        -1e300, 18446744073709551615, "", "0", "::1", "127.1.0.2", [], [-1, 1e300], {}])");
    json request = kEveryKey;
    for (uint32_t changes = input_.below(4); changes > 0; --changes) {
      const auto entry = std::next(request.begin(), input_.below(request.size()));
      *entry = kOddValues[input_.below(kOddValues.size())];
      if (entry->is_null()) request.erase(entry);
    }
    request["command"] = input_.one_of({"set_faults", "hold_faults", "send_echoes", "read_echoes",
                                        "drain", "capture", "retire", "reload", "status"});
    const std::string text = request.dump();
    exchange(Type::kCommand, {text.begin(), text.end()});
  }

  static Fd make_memory_file() {
    Fd file(memfd_create("fuzzed", MFD_CLOEXEC));
    check(posix_fallocate(file.get(), 0, kMemoryBytes) == 0, "there is memory");
    return file;
  }

  Input& input_;
  const Fd memory_file_ = make_memory_file();
  const Mapping memory_{memory_file_.get(), kMemoryBytes};
  Fd socket_;
  std::optional<daemon::Session> session_;  // It ends before the memory does.
  Message reply_;
  Mapping header_;
  std::vector<Mapping> chunks_;
  std::map<uint32_t, Mapping> staging_;  // By worker.
  std::vector<Queue> queues_;
  std::vector<uint32_t> all_handles_, pds_, keys_, channels_, cqs_, addresses_, srqs_;
};

void check_nothing_is_left(daemon::Node& node) {
  check(node.clients.empty(), "a client ends with its connection");
  for (device::Worker& worker : node.devices[0].workers()) {
    worker.call([&] {
      check(worker.load.qps + worker.load.srqs == 0 && worker.engine().mrs().size() == 0 &&
                worker.engine().messages_in_use() == 0,
            "all that a client held is freed");
    });
  }
}

}  // namespace

void run(Input input) {
  static const auto kLogger =
      std::make_shared<spdlog::logger>("", std::make_shared<SurpriseDetector>());
  spdlog::set_default_logger(kLogger);
  std::signal(SIGPIPE, SIG_IGN);  // As braidd does.

  daemon::Node node(node_config(input.rarely() ? 3 : 1), open_memory_port);
  const ptrdiff_t descriptors = open_descriptors();
  {
    Connection administrator(node, input, std::nullopt);
    Connection job(node, input, DeviceSet(1));
    if (!input.rarely()) administrator.open();
    if (input.rarely()) job.open();
    while (!input.empty()) (input.rarely() ? job : administrator).step();
  }
  check_nothing_is_left(node);
  check(open_descriptors() == descriptors, "a client leaves no descriptor behind");
}

}  // namespace braid::fuzz
