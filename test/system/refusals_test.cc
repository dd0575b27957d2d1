// What a program or an operator is told when a verb or the daemon's start is refused.

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

/// Makes a call that is refused, and returns its errno.
using Call = std::function<int(TwoNodes&)>;

int errno_unless(const void* made) { return made != nullptr ? 0 : errno; }

int create_qp(TwoNodes& nodes, ibv_qp_cap capacity, ibv_qp_type type = IBV_QPT_RC) {
  ibv_cq* cq = nodes.a.send_cq.get();
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = capacity, .qp_type = type};
  return errno_unless(ibv_create_qp(nodes.hca_a.pd.get(), &init));
}

/// The first QP of an open device, which needs a copier, under that limit.
int create_first_qp(const Lab& lab, int resource, rlim_t limit) {
  static const Hca kHca(lab.socket(0));
  static ibv_cq* const kCq = ibv_create_cq(kHca.context.get(), 1, nullptr, nullptr, 0);
  const rlimit lowered{limit, limit};
  checked(setrlimit(resource, &lowered), "setrlimit");
  std::ignore = setuid(54321);  // Root would be allowed a thread all the same.
  ibv_qp_init_attr init{.send_cq = kCq, .recv_cq = kCq, .qp_type = IBV_QPT_RC};
  return errno_unless(ibv_create_qp(kHca.pd.get(), &init));
}

// An exception must not take the child back into the other tests.
[[noreturn]] void repeat_and_exit(Lab& lab, const Call& call) {
  try {
    TwoNodes nodes(lab);
    for (int round = 0; round < 20; ++round) call(nodes);
    _exit(call(nodes));
  } catch (...) {
    abort();
  }
}

/// What a new process prints if it makes the call many times. Its status is the last errno.
Result repeat_in_child(const Call& call) {
  Lab& lab = Lab::shared();
  const Fd errors(memfd_create("errors", MFD_CLOEXEC));
  const pid_t child = checked(fork(), "fork");
  if (child == 0) {
    dup2(errors.get(), STDERR_FILENO);
    repeat_and_exit(lab, call);
  }
  int status = 0;
  checked(waitpid(child, &status, 0), "waitpid");
  lseek(errors.get(), 0, SEEK_SET);
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1, .err = read_all(errors.get())};
}

void expect_one_line(const Result& result, int status, const std::string& text) {
  EXPECT_EQ(result.status, status) << text;
  EXPECT_THAT(result.err, HasSubstr(text));
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
}

TEST(Refusals, EachCauseIsExplainedOnceWithItsLimitAndItsRemedy) {
  const auto expect = [](int error, const char* text, const Call& call) {
    expect_one_line(repeat_in_child(call), error, text);
  };
  expect(EINVAL, "max_send_wr is 20000; give it a value from 0 to 16384, the device's max_qp_wr",
         [depth = 20'000U](TwoNodes& n) mutable { return create_qp(n, {depth++}); });
  expect(EINVAL, "max_inline_data is 600; give it a value from 0 to 512",
         [](TwoNodes& n) { return create_qp(n, {.max_inline_data = 600}); });
  expect(EOPNOTSUPP, "use IBV_QPT_RC or IBV_QPT_UD",
         [](TwoNodes& n) { return create_qp(n, {}, IBV_QPT_UC); });
  expect(EINVAL, "cqe is 0; give it a value from 1 to 1048576", [](TwoNodes& n) {
    return errno_unless(ibv_create_cq(n.hca_a.context.get(), 0, nullptr, nullptr, 0));
  });
  expect(EINVAL, "needs IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT in attr_mask",
         [](TwoNodes& n) { return n.a.move_to(IBV_QPS_INIT); });
  expect(EBUSY, "first destroy its QPs, SRQs, regions",
         [](TwoNodes& n) { return ibv_dealloc_pd(n.hca_a.pd.get()); });
  expect(EINVAL, "cannot send before RTS", [](TwoNodes& n) { return n.a.post(IBV_WR_SEND, {}); });
  expect(ENOMEM, "full at 256 requests; poll its completions first", [](TwoNodes& n) {
    n.a.to_init();
    for (uint32_t posted = 0; posted < RcQp::kCapacity.max_recv_wr; ++posted) n.a.receive({});
    return n.a.receive({});
  });
  expect(EOPNOTSUPP, "does not offer ibv_attach_mcast",
         [](TwoNodes& n) { return ibv_attach_mcast(n.a.qp.get(), &n.hca_a.gid, 0); });
  expect(EOPNOTSUPP, "does not offer ibv_alloc_mw",
         [](TwoNodes& n) { return errno_unless(ibv_alloc_mw(n.hca_a.pd.get(), IBV_MW_TYPE_1)); });
  expect(EMFILE, "raise `ulimit -n`", [](TwoNodes& n) {
    const rlimit none{};
    setrlimit(RLIMIT_NOFILE, &none);
    return create_qp(n, {});
  });
  expect(EFBIG, "a file of 2097152 bytes in memory; raise `ulimit -f`",
         [](TwoNodes& n) { return create_first_qp(n.lab, RLIMIT_FSIZE, 1 << 20); });
  expect(EAGAIN, "raise `ulimit -u`",
         [](TwoNodes& n) { return create_first_qp(n.lab, RLIMIT_NPROC, 0); });
}

TEST(Refusals, TheQuestionsThatEveryJobAsksPrintNothing) {
  const Result result = repeat_in_child([](TwoNodes& nodes) {
    ibv_ece options{};
    braid_plane_info plane{};
    return ibv_query_ece(nodes.a.qp.get(), &options) == EOPNOTSUPP &&
                   ibv_set_ece(nodes.a.qp.get(), &options) == EOPNOTSUPP
               ? braid_query_plane(nodes.hca_a.context.get(), 1, &plane)
               : 0;
  });
  EXPECT_EQ(result.status, ENOENT);
  EXPECT_EQ(result.err, "");
}

TEST(Refusals, AnUnknownHandleIsEnoent) {
  TwoNodes nodes;
  const auto with_wrong_handle = [](auto* object, auto call) {
    object->handle ^= 1U << 30;
    const int error = call(object);
    object->handle ^= 1U << 30;
    return error;
  };
  const Handle<ibv_cq> cq(ibv_create_cq(nodes.hca_a.context.get(), 1, nullptr, nullptr, 0),
                          ibv_destroy_cq);
  const std::array errors{
      with_wrong_handle(nodes.a.qp.get(), ibv_destroy_qp),
      with_wrong_handle(nodes.a.qp.get(), [&](ibv_qp* /*qp*/) { return nodes.a.to_init(); }),
      with_wrong_handle(nodes.memory_a.mr.get(), ibv_dereg_mr),
      with_wrong_handle(cq.get(), ibv_destroy_cq),
      with_wrong_handle(nodes.hca_a.pd.get(), ibv_dealloc_pd),
      with_wrong_handle(nodes.hca_a.pd.get(),
                        [&](ibv_pd* /*pd*/) { return create_qp(nodes, {}); })};
  EXPECT_THAT(errors, testing::Each(ENOENT));
}

TEST(Refusals, ADaemonThatCannotStartNamesWhatToChange) {
  struct Case {
    const char* limit;
    const char* device_keys;
    const char* port_keys;
    const char* remedy;
  };
  const TemporaryDirectory directory;
  const std::string file = directory / "braidd.yaml";
  for (const Case& each : {
           Case{"true", "cpu: 1023,", "", "change cpus, or allow the daemon that core"},
           Case{"true", "", "device: absent0", "a device that `ip link` shows"},
           Case{"ulimit -n 24", "", "", "raise the daemon's limit on open files"},
           Case{"ulimit -n 100", "", "source_ports: 1", "no descriptors are left for programs"},
       }) {
    write_file(file, format("socket: {}\ndevices: [{{name: a, {} ports: [{{driver: udp, "
                            "address: 127.{}.{}.9, {}}}]}}]",
                            directory / "braidd.sock", each.device_keys, secure_random() % 256,
                            secure_random() % 256, each.port_keys));
    const Result result =
        run({"sh", "-c", format("{} && exec {} --config {}", each.limit, built("braidd"), file)});
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr(each.remedy));
  }
}

TEST(LabSettings, AreReadAsYamlAndAFaultNamesTheUsersFileAndLine) {
  const Lab lab({"--wire=udp"}, "---\n{<<: [{log_level: debug}, {log_level: error}]}\n...\n");
  const Hca hca(lab.socket(0));
  EXPECT_TRUE(eventually([&] { return lab.log(0).find("opened braid0") != std::string::npos; }));

  const TemporaryDirectory directory;
  write_file(directory / "mine.yaml", "# Settings\n\nidle: busy\n");
  expect_one_line(run({built("braid"), "lab", "up", "--settings", directory / "mine.yaml"},
                      {{"BRAID_LAB", directory / "lab"}}),
                  2, "mine.yaml:3: idle: expected one of");
}

}  // namespace
}  // namespace braid::test
