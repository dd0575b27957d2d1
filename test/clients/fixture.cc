#include "test/clients/fixture.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "test/support/workload.h"

namespace braid::test {

namespace fs = std::filesystem;

bool can_be_others() {
  if (geteuid() != 0 || seteuid(kOtherUser) != 0) return false;
  checked(seteuid(0), "seteuid");
  prctl(PR_SET_DUMPABLE, 1);
  return true;
}

Fd connect_as(const std::string& socket, uid_t user, gid_t group) {
  const uid_t own_user = geteuid();
  const gid_t own_group = getegid();
  checked(setegid(group), "setegid");
  checked(seteuid(user), "seteuid");
  Fd connection;
  const int error = channel::connect_to(socket.c_str(), connection);
  checked(seteuid(own_user), "seteuid");
  checked(setegid(own_group), "setegid");
  prctl(PR_SET_DUMPABLE, 1);
  if (error != 0) throw_errno("connect", error);
  return connection;
}

void RawClient::send_command(std::string_view name) const {
  const std::string text = nlohmann::json{{"command", name}}.dump();
  channel::send_message(socket.get(), static_cast<uint32_t>(channel::Type::kCommand),
                        {reinterpret_cast<const uint8_t*>(text.data()), text.size()});
}

int RawClient::receive() {
  if (!await_readable(socket.get(), kPatience)) return ETIMEDOUT;
  const int error = channel::receive_message(socket.get(), reply);
  return error != 0 ? error : static_cast<int>(reply.code);
}

nlohmann::json RawClient::receive_json() {
  if (receive() != 0) throw std::runtime_error("refused: " + reason());
  return nlohmann::json::parse(read_all(reply.fds[0].get()));
}

nlohmann::json RawClient::status() {
  send_command("status");
  return receive_json();
}

void RawClient::open() {
  greet();
  const auto opened = call(channel::OpenDevice{{"braid0"}});
  header_file_ = std::move(reply.fds[0]);
  header = Mapping(header_file_.get(), channel::ClientHeader::bytes_for(opened.workers));
  struct flock whole_file{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  checked(fcntl(header_file_.get(), F_SETLK, &whole_file), "fcntl");
  header.as<channel::ClientHeader>().has_lock = 1;
  events = std::move(reply.fds[1]);
  domain = call(channel::CreatePd{}).handle;
}

uint32_t RawClient::add_mr(MutableBytes bytes) {
  const auto address = reinterpret_cast<uint64_t>(bytes.data());
  return call(channel::Register{address, bytes.size(), address, domain, kFullAccess}).handle;
}

uint32_t RawClient::add_mr(const SharedMemory& memory) {
  const auto address = reinterpret_cast<uint64_t>(memory.mapping.data());
  checked(fallocate(memory.fd.get(), 0, 0, static_cast<off_t>(memory.mapping.size())), "fallocate");
  struct stat file{};
  checked(fstat(memory.fd.get(), &file), "fstat");
  channel::Register request{address, memory.mapping.size(), address, domain, kFullAccess};
  request.file_device = file.st_dev;
  request.file_inode = file.st_ino;
  request.needs_mapping = 1;
  return call(request, memory.fd.get()).handle;
}

uint8_t* RawClient::find_rings(const channel::RingPlace& place) {
  Mapping& chunk = chunks_.at(place.chunk);
  if (!chunk) chunk = Mapping(reply.fds[0].get(), place.chunk_bytes);
  return chunk.data() + place.offset;
}

RawClient::Queue RawClient::create_queue(ibv_qp_cap capacity) {
  Queue queue{call(channel::CreateCq{capacity.max_send_wr})};
  queue.completions = reinterpret_cast<channel::CqHeader*>(find_rings(queue.cq.place));
  queue.qp = call(channel::CreateQp{domain, queue.cq.handle, queue.cq.handle, capacity});
  queue.rings = find_rings(queue.qp.place);
  if (!wakes_.at(queue.qp.worker)) join_worker(queue.qp.worker);
  return queue;
}

// Takes the descriptors that came with the first QP on that worker.
void RawClient::join_worker(uint32_t worker) {
  wakes_[worker] = std::move(reply.fds[1]);
  staging = Mapping(reply.fds[2].get(), channel::StagingHeader::kFileBytes);
  if (!starts_copiers) return;
  const shim::WorkerSignal signal{&header.as<channel::ClientHeader>().doorbell(worker),
                                  wakes_[worker].get()};
  copiers_[worker].reset(
      shim::Copier::start(std::move(reply.fds[2]), signal, false, on_gpus_).release());
  if (copiers_[worker] == nullptr) throw_errno("the copier");
}

void RawClient::loop_back(const Queue& queue) {
  ibv_qp_attr attributes{
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = queue.qp.qp_number,
      .qp_access_flags = kFullAccess,
      .ah_attr = {.grh = {.dgid = call(channel::DescribeDevice{}).gid}, .is_global = 1},
      .max_rd_atomic = 16,
      .port_num = 1,
      .timeout = LinkOptions().timeout,
      .retry_cnt = 7};
  const auto move_to = [&](ibv_qp_state state, uint32_t mask) {
    attributes.qp_state = state;
    call(channel::ModifyQp{queue.qp.handle, mask | IBV_QP_STATE, attributes});
  };
  move_to(IBV_QPS_RESET, 0);
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

void RawClient::post(const Queue& queue, const channel::SendWqe& entry, Sge local) {
  store(store(queue.send_entry(queue.header().sends_posted), entry), local);
  ++queue.header().sends_posted;
  ring(queue);
}

void RawClient::ring(const Queue& queue) {
  channel::Doorbell& doorbell = header.as<channel::ClientHeader>().doorbell(queue.qp.worker);
  doorbell.ring(channel::slot_of(queue.qp.handle));
  eventfd_write(wakes_.at(queue.qp.worker).get(), 1);
}

LowPages::LowPages(size_t size, int file) : bytes(reinterpret_cast<uint8_t*>(kAddress), size) {
  const int kind = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  if (mmap(bytes.data(), size, PROT_READ | PROT_WRITE, kind, file, 0) != bytes.data()) {
    throw std::runtime_error("the low pages are taken");
  }
}

Stopped::Stopped(pid_t pid) : pid_(pid) {
  checked(kill(pid, SIGSTOP), "kill");
  for (const fs::path& thread : fs::directory_iterator(format("/proc/{}/task", pid))) {
    EXPECT_TRUE(eventually([&] { return absl::StrContains(read_file(thread / "stat"), ") T "); }));
  }
}

Stopped::~Stopped() { kill(pid_, SIGCONT); }

Child::Child(const std::function<void(Child&)>& body) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  fflush(stdout);
  pid_ = checked(fork(), "fork");
  link_ = Fd(ends[pid_ == 0 ? 0 : 1]);
  close(ends[pid_ == 0 ? 1 : 0]);
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(*this);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in the child: " << error.what();
  }
  _exit(testing::Test::HasFailure() ? kExitFailure : 0);
}

void Child::become(const Command& program) const {
  dup2(link_.get(), STDIN_FILENO);
  dup2(link_.get(), STDOUT_FILENO);
  execute(program, {});
}

void Child::kill() {
  if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) finish();
}

int Child::finish() {
  shutdown(link_.get(), SHUT_WR);
  int status = -1;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return status;
}

End::End(const std::string& socket, const Child& link, MutableBytes bytes)
    : hca(socket),
      mr(ibv_reg_mr(hca.pd.get(), bytes.data(), bytes.size(), kFullAccess), ibv_dereg_mr),
      buffer{reinterpret_cast<uint64_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
             mr->lkey} {
  link.tell(Card{hca.gid, qp.qp->qp_num, buffer});
  peer = link.hear<Card>();
  qp.connect(peer.gid, peer.qp_number);
  link.tell(true);
  link.hear<bool>();
}

Clients::Clients(const Command& options, const std::string& settings) : lab(options, settings) {
  for (const char* directory : {"", "lab"}) chmod((lab.scratch / directory).c_str(), 0711);
  connect(bystanders.a, bystanders.b);
  for (RawClient& each : operators) each.greet();
  EXPECT_TRUE(bystanders_work());
  holdings_at_first_ = holdings();
}

void Clients::TearDown() {
  EXPECT_TRUE(bystanders_work());
  EXPECT_TRUE(all_is_freed());
}

testing::AssertionResult Clients::bystanders_work() {
  constexpr uint32_t kBytes = 64 << 10;
  const MutableBytes sent = MutableBytes(bystanders.memory_a.bytes).first(kBytes);
  fill_random(sent, ++seed_);
  const ibv_sge remote = bystanders.memory_b.whole();
  bystanders.a.post(IBV_WR_RDMA_WRITE, bystanders.memory_a.piece(0, kBytes), remote);
  bystanders.a.post(IBV_WR_RDMA_READ, bystanders.memory_a.piece(kBytes, kBytes), remote);
  for (int request = 0; request < 2; ++request) {
    const ibv_wc_status status = bystanders.a.next_send().status;
    if (status != IBV_WC_SUCCESS) return testing::AssertionFailure() << ibv_wc_status_str(status);
  }
  return same_bytes(Bytes(bystanders.memory_a.bytes).subspan(kBytes, kBytes), sent);
}

// By the daemons' own books, and by the kernel's.
nlohmann::json Clients::holdings() {
  nlohmann::json all;
  for (size_t node = 0; node < daemons.size(); ++node) {
    const nlohmann::json status = operators[node].status();
    operators[node].greet();  // The daemon has then closed the file that it sent.
    const std::string maps = read_file(format("/proc/{}/maps", daemons[node]));
    all.push_back(
        {{"charged", status["resources"]["all"]},
         {"clients", status["devices"][0]["client_count"]},
         {"descriptors",
          std::distance(fs::directory_iterator(format("/proc/{}/fd", daemons[node])), {})},
         {"mappings", std::vector<std::string>(absl::StrSplit(maps, "/memfd:")).size()}});
  }
  return all;
}

testing::AssertionResult Clients::all_is_freed() {
  if (eventually([&] { return holdings() == holdings_at_first_; }))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << nlohmann::json::diff(holdings_at_first_, holdings());
}

}  // namespace braid::test
