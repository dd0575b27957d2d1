// Soaks real daemons in mixed traffic and changing faults, while clients come, go and are killed.
// It runs in rounds, and after each the daemons must hold no more than they did after the first.

#include <absl/strings/numbers.h>

#include <csignal>
#include <fstream>
#include <list>
#include <sstream>
#include <thread>

#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/failure/soak_client.h"
#include "test/support/sanitized.h"

namespace braid::test {
namespace {

constexpr size_t kVisitors = 3;
constexpr Nanos kLongestRound = 60s;
constexpr int64_t kFewestRounds = 3;
constexpr Nanos kOutage = 200ms;

// Of each plane and direction. It keeps the whole soak to about half of a core.
constexpr const char* kRate = "--rate=100M";

// For each queue, which replaces the buffers of its last burst only when it next sends.
constexpr size_t kBufferSlack = 64;

// For the second half of the run. Pools and tables grow to their high-water marks in the first.
constexpr size_t kMemorySlackKib = 4096;

/// What a daemon holds.
struct Holdings {
  Holdings(const Lab& lab, int node, pid_t pid) {
    const nlohmann::json device = lab.device(node);
    clients = device.at("client_count");
    qps = device.at("qp_count");
    queues = device.at("ports").size() * device.at("workers").size();
    for (const auto& port : device.at("ports")) buffers += port.at("buffers_in_use").get<size_t>();

    const std::filesystem::path proc = format("/proc/{}", pid);
    descriptors = std::distance(std::filesystem::directory_iterator(proc / "fd"), {});
    std::ifstream maps(proc / "maps");
    for (std::string line; std::getline(maps, line);) {
      mappings += line.find("memfd:") != std::string::npos ? 1 : 0;
    }
    const std::string status = read_file(proc / "status");
    memory_kib = std::stoul(status.substr(status.find("RssAnon:") + std::strlen("RssAnon:")));
  }

  bool is_within(const Holdings& first) const {
    return clients == 1 && qps <= first.qps && descriptors <= first.descriptors &&
           mappings <= first.mappings && buffers <= first.buffers + queues * kBufferSlack;
  }

  std::string describe() const {
    return format("{} clients, {} QPs, {} descriptors, {} mappings, {} buffers, {} KiB", clients,
                  qps, descriptors, mappings, buffers, memory_kib);
  }

  size_t clients = 0;
  size_t qps = 0;
  size_t queues = 0;
  size_t descriptors = 0;
  size_t mappings = 0;
  size_t buffers = 0;
  size_t memory_kib = 0;
};

class Soak {
 public:
  Soak(uint64_t seed, const Command& lab_options)
      : dice_(seed), lab_(lab_options), resident_(start("reside")) {
    lab_.set({kRate});
    eventually([&] { return !resident_.errors_so_far().empty(); });
  }

  void run(Nanos duration) {
    const int64_t rounds = std::max(duration / kLongestRound, kFewestRounds);
    const Nanos began_at = monotonic_now();
    for (int64_t round = 1; round <= rounds; ++round) {
      run_until(began_at + duration * round / rounds);
      take_stock();
      fmt::print("{:5} s  node 0: {}\n         node 1: {}\n", (monotonic_now() - began_at) / 1s,
                 history_[0].back().describe(), history_[1].back().describe());
      std::fflush(stdout);
    }
    resident_.process().signal(SIGTERM);
    collect(resident_);
    check_memory();
    report();
  }

  void show_logs() const {
    for (const int node : {0, 1}) {
      const std::string log = lab_.log(node);
      fmt::print(stderr, "the end of node {}'s log:\n{}", node,
                 log.substr(log.size() - std::min<size_t>(log.size(), 2000)));
    }
  }

 private:
  struct Visitor {
    Program program;
    Nanos dies_at;
  };

  Program start(const char* role) {
    return Program({std::filesystem::read_symlink("/proc/self/exe"), role,
                    std::to_string(dice_.seed()), lab_.socket(0), lab_.socket(1)});
  }

  void collect(Program& client) {
    const Result result = client.finish();
    if (result.status < 0) throw std::runtime_error("a client is stuck");
    if (result.status != 0) {
      throw std::runtime_error(format("a client ended with {}: {}", result.status, result.err));
    }
    Traffic::Totals its;
    int64_t silence = 0;
    std::istringstream(result.out) >> its.requests >> its.bytes >> silence;
    its.longest_silence = Nanos(silence);
    totals_.add(its);
    ++finished_;
  }

  // Only those that were doomed from the start are killed, so that no stuck one is hidden.
  void tend_visitors() {
    visitors_.remove_if([&](Visitor& visitor) {
      const bool ended = visitor.program.has_ended();
      if (ended) collect(visitor.program);
      const bool dies = !ended && monotonic_now() >= visitor.dies_at;
      killed_ += dies ? 1 : 0;
      return ended || dies;
    });
    if (resident_.has_ended()) {
      throw std::runtime_error("the resident client ended: " + resident_.errors_so_far());
    }
  }

  void run_until(Nanos end) {
    Nanos change_at{};
    do {
      while (visitors_.size() < kVisitors) {
        const bool doomed = ++started_ % 3 == 0;
        visitors_.push_back(
            {start("visit"), doomed ? monotonic_now() + dice_.below(500) * 1ms : kNever});
      }
      if (monotonic_now() >= change_at) {
        disturb();
        change_at = monotonic_now() + dice_.below(1000) * 1ms;
      }
      std::this_thread::sleep_for(20ms);
      tend_visitors();
    } while (monotonic_now() < end);

    mend();
    if (!eventually([&] { return tend_visitors(), visitors_.empty(); })) {
      throw std::runtime_error("a client is stuck");
    }
  }

  void mend() const {
    lab_.set({"--loss=0", "--burst=1", "--reorder=0", "--duplicate=0", "--corrupt=0", "--delay=0"});
  }

  static void pause(pid_t pid) {
    kill(pid, SIGSTOP);
    std::this_thread::sleep_for(kOutage);
    kill(pid, SIGCONT);
  }

  void disturb() {
    const uint32_t node = dice_.below(2);
    const std::string plane = std::to_string(dice_.below(planes_));
    const auto braid = [&](const char* verb) {
      const Result result = lab_.exec(node, {"braid", verb, plane});
      if (result.status != 0) throw std::runtime_error(result.err);
    };
    // The first puts every packet at risk, so that a short soak is no gentler than a long one.
    switch (disturbances_++ == 0 ? 0 : dice_.below(12)) {
      case 1:
        return pause(daemons_[node]);
      case 2:
        return pause(visitors_.front().program.process().pid());
      case 3:
        return lab_.set({"--plane", plane, "--loss=100", "--burst=1"});
      case 4:
        lab_.set({"--loss=100", "--burst=1"});
        std::this_thread::sleep_for(kOutage);
        return mend();
      case 5:
        if (planes_ == 1) return;
        braid("drain");
        std::this_thread::sleep_for(kOutage);
        return braid("undrain");
      case 6:
        return mend();
      case 7:
      case 8:
        return lab_.set({format("--loss={}", dice_.one_of({1, 5, 10})), "--burst=20"});
      default:
        return lab_.set({format("--loss={}", dice_.one_of({0.1, 1.0, 5.0, 20.0})), "--burst=1",
                         format("--reorder={}", dice_.one_of({0, 5, 30})),
                         format("--duplicate={}", dice_.one_of({0, 2, 10})),
                         format("--corrupt={}", dice_.one_of({0, 1})),
                         format("--delay={}us", dice_.one_of({0, 0, 200, 3000}))});
    }
  }

  // The resident rests first, since its regions and its copies in flight would vary the count.
  void take_stock() {
    resident_.process().signal(SIGUSR1);
    const std::string status = format("/proc/{}/status", resident_.process().pid());
    const auto has_stopped = [&] {
      tend_visitors();
      return read_file(status).find("State:\tT") != std::string::npos;
    };
    if (!eventually(has_stopped)) throw std::runtime_error("the resident client is stuck");
    for (const int node : {0, 1}) {
      std::vector<Holdings>& history = history_[node];
      std::optional<Holdings> now;
      const bool flat = eventually([&] {
        const std::optional<Holdings> before = std::exchange(now, {{lab_, node, daemons_[node]}});
        if (!history.empty()) return now->is_within(history.front());
        return before && now->is_within(*before) && before->is_within(*now) &&
               now->buffers == before->buffers;
      });
      if (!flat) throw std::runtime_error(format("node {} still holds {}", node, now->describe()));
      history.push_back(*now);
    }
    resident_.process().signal(SIGCONT);
  }

  void check_memory() const {
    for (const int node : {0, 1}) {
      const size_t halfway = history_[node][(history_[node].size() - 1) / 2].memory_kib;
      const size_t last = history_[node].back().memory_kib;
      if (!kMemoryIsMeasurable) {
        fmt::print("skipped: node {}'s memory is not judged under a sanitizer\n", node);
      } else if (last > halfway + kMemorySlackKib) {
        throw std::runtime_error(format("node {} grew from {} to {} KiB", node, halfway, last));
      }
    }
  }

  void report() const {
    const uint64_t repaired =
        lab_.counter(0, "rx_needed_retransmits") + lab_.counter(1, "rx_needed_retransmits");
    fmt::print(
        "{} clients finished and {} were killed, in {} disturbances\n"
        "{} requests and {} MiB were checked, and {} lost packets repaired\n"
        "the longest wait for a completion was {} ms\n",
        finished_, killed_, disturbances_, totals_.requests, totals_.bytes >> 20, repaired,
        totals_.longest_silence / 1ms);
    if (totals_.requests == 0 || repaired == 0) throw std::runtime_error("nothing was tested");
  }

  Dice dice_;
  const Lab lab_;
  const std::array<pid_t, 2> daemons_{lab_.pid(0), lab_.pid(1)};
  const size_t planes_ = lab_.device(0).at("ports").size();
  Program resident_;
  std::list<Visitor> visitors_;
  std::array<std::vector<Holdings>, 2> history_;  // Of each node, after each round.
  Traffic::Totals totals_;
  size_t started_ = 0;
  size_t finished_ = 0;
  size_t killed_ = 0;
  size_t disturbances_ = 0;
};

void run_client(const Command& arguments) {
  const auto role = arguments[0] == "visit" ? visit : reside;
  const Traffic::Totals totals = role(std::stoull(arguments[1]), {arguments[2], arguments[3]});
  fmt::print("{} {} {}\n", totals.requests, totals.bytes, totals.longest_silence.count());
}

void run_soak(const Command& arguments) {
  const std::optional<Nanos> duration = arguments.empty() ? 1200s : parse_time(arguments[0]);
  uint32_t seed = secure_random();
  if (!duration || *duration > 24 * 3600s ||
      (arguments.size() > 1 && !absl::SimpleAtoi(arguments[1], &seed))) {
    throw UsageError(
        "takes a duration up to a day, such as 90s; a seed; options of `braid lab up`");
  }
  fmt::print("soaking for {} s, with seed {}\n", *duration / 1s, seed);
  Soak soak(seed, arguments.size() > 2 ? Command(arguments.begin() + 2, arguments.end())
                                       : Command{"--planes=2", "--workers=2"});
  try {
    soak.run(*duration);
  } catch (const std::exception&) {
    soak.show_logs();
    throw;
  }
}

}  // namespace
}  // namespace braid::test

int main(int argc, char** argv) {
  using namespace braid;
  const Command arguments(argv + 1, argv + argc);
  const bool is_client = argc == 5 && (arguments[0] == "visit" || arguments[0] == "reside");
  try {
    is_client ? test::run_client(arguments) : test::run_soak(arguments);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "soak: {}\n", error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitFailure;
  }
}
