#pragma once

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>

#include "drivers/channel/rings.h"
#include "drivers/channel/socket.h"
#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "drivers/shim/verbs/copier/copier.h"
#include "test/support/verbs.h"
#include "transport/work/work.h"

namespace braid::test {

using testing::HasSubstr;

inline constexpr uid_t kOtherUser = 54321;

/// Whether this process can take another user's identity.
bool can_be_others();

/// A connection that the daemon takes for that user's.
Fd connect_as(const std::string& socket, uid_t user = geteuid(), gid_t group = getegid());

/// A client with no shim, and so with none of the shim's checks. It has the shim's copiers.
class RawClient {
 public:
  struct Queue {
    channel::QueueHeader& header() const { return *reinterpret_cast<channel::QueueHeader*>(rings); }
    uint8_t* send_entry(uint32_t position) const {
      return rings + channel::QueueLayout(qp.capacity).send_offset(position);
    }
    channel::Cqe& completion(uint32_t position) const {
      return completions->ring(qp.worker, cq.depth).entry(position, cq.depth);
    }

    channel::CreateCq::Reply cq;
    channel::CreateQp::Reply qp;
    channel::CqHeader* completions;
    uint8_t* rings;
  };

  explicit RawClient(Fd connection) : socket(std::move(connection)) {}
  explicit RawClient(const std::string& path) : socket(connect_as(path)) {}

  template <class Request>
  void send(Request request, int fd = -1) const {
    channel::send_message(socket.get(), static_cast<uint32_t>(Request::kType), bytes_of(request),
                          {fd});
  }
  void send_command(std::string_view name) const;

  /// Waits for `reply`, and returns its errno or the connection's.
  int receive();
  std::string reason() const { return {reply.body.begin(), reply.body.begin() + reply.size}; }
  nlohmann::json receive_json();

  template <class Request>
  int ask(Request request, int fd = -1) {
    int error = 0;
    eventually([&] {
      send(request, fd);
      error = receive();
      return error != channel::kRepeatRequest;
    });
    return error;
  }

  /// Throws if it is refused.
  template <class Request>
  typename Request::Reply call(Request request, int fd = -1) {
    if (ask(request, fd) != 0) throw std::runtime_error("refused: " + reason());
    return reply.body_as<typename Request::Reply>();
  }

  int greet() { return ask(channel::Hello{}); }
  nlohmann::json status();

  /// Greets, opens braid0, and makes `domain`.
  void open();

  /// The first makes a staged MR, and the second one that the daemon maps.
  uint32_t add_mr(MutableBytes bytes);
  uint32_t add_mr(const SharedMemory& memory);

  /// An RC QP with a CQ of its own.
  Queue create_queue(ibv_qp_cap capacity = {16, 16, 2, 2});

  /// Resets it, and connects it to itself.
  void loop_back(const Queue& queue);

  void post(const Queue& queue, const channel::SendWqe& entry, Sge local);
  void ring(const Queue& queue);

  Fd socket;
  channel::Message reply;
  uint32_t domain = 0;
  Mapping header;
  Fd events;

  /// A test that clears this before the first QP plays the copier itself, in `staging`.
  bool starts_copiers = true;
  Mapping staging;

 private:
  struct StopCopier {
    void operator()(shim::Copier* copier) const {
      copier->stop();
      shim::Dispose()(copier);
    }
  };

  uint8_t* find_rings(const channel::RingPlace& place);
  void join_worker(uint32_t worker);

  Fd header_file_;  // Kept open for its lock.
  std::array<Mapping, channel::kMaxRingChunks> chunks_;
  std::array<Fd, channel::kMaxWorkers> wakes_;
  const shim::AllocationTable on_gpus_;
  std::array<std::unique_ptr<shim::Copier, StopCopier>, channel::kMaxWorkers> copiers_;
};

/// Pages at an address that nothing else takes, in this program or another, while they are
/// unmapped.
struct LowPages {
  static constexpr uint64_t kAddress = 0x30000000;

  /// Shared with the file, if there is one.
  explicit LowPages(size_t size, int file = -1);
  LowPages(const LowPages&) = delete;
  LowPages& operator=(const LowPages&) = delete;
  ~LowPages() { munmap(bytes.data(), bytes.size()); }

  const MutableBytes bytes;
};

/// No thread of the process runs while this lasts. It need not be our child.
class Stopped {
 public:
  explicit Stopped(pid_t pid);
  Stopped(const Stopped&) = delete;
  Stopped& operator=(const Stopped&) = delete;
  ~Stopped();

 private:
  const pid_t pid_;
};

/// A forked process. Each of the two has one end of a socket.
class Child {
 public:
  /// The body's end is the process's. Its status is zero unless the test has failed there.
  explicit Child(const std::function<void(Child&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  /// Negative when it has been waited for.
  pid_t pid() const { return pid_; }

  template <class T>
  void tell(T value) const {
    checked(send(link_.get(), &value, sizeof value, MSG_NOSIGNAL), "send");
  }

  template <class T>
  T hear() const {
    T value{};
    if (!await_readable(link_.get(), kPatience) ||
        recv(link_.get(), &value, sizeof value, MSG_WAITALL) != sizeof value) {
      throw std::runtime_error("the other process said nothing");
    }
    return value;
  }

  /// In the child. The socket becomes the program's input and output.
  void become(const Command& program) const;

  void kill();

  /// Ends its input, and returns its status as `wait` has it.
  int finish();

 private:
  pid_t pid_;
  Fd link_;
};

/// One end of a connection between a Child and its parent.
struct End {
  struct Card {
    ibv_gid gid;
    uint32_t qp_number;
    ibv_sge buffer;
  };

  End(const std::string& socket, const Child& link, MutableBytes bytes);

  int write() { return qp.post(IBV_WR_RDMA_WRITE, buffer, peer.buffer); }

  [[noreturn]] void write_for_ever() {
    for (;; qp.next_send()) {
      while (write() == 0) continue;
    }
  }

  Hca hca;
  Handle<ibv_mr> mr;
  ibv_sge buffer;
  RcQp qp{hca};
  Card peer{};
};

/// Two nodes, with a well-behaved client on each. When a test ends, those must still work, and the
/// daemons must hold just what they did when it began.
class Clients : public testing::Test {
 protected:
  explicit Clients(const Command& options = {"--wire=udp"}, const std::string& settings = "");

  void TearDown() override;

  /// Data goes both ways. So each daemon has by then seen what the other had already sent.
  testing::AssertionResult bystanders_work();

  /// Waits for it.
  testing::AssertionResult all_is_freed();

  Lab lab;
  TwoNodes bystanders{lab};
  const std::array<pid_t, 2> daemons{lab.pid(0), lab.pid(1)};
  std::array<RawClient, 2> operators{RawClient(lab.socket(0)), RawClient(lab.socket(1))};

 private:
  nlohmann::json holdings();

  nlohmann::json holdings_at_first_;
  uint64_t seed_ = 0;
};

}  // namespace braid::test
