#include "perf/sweep/rigs/pair.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"

namespace braid::sweep {
namespace {

constexpr Nanos kProgramLimit = 2min;
constexpr Nanos kPhaseLimit = 24h;  // The initiator has a watchdog of its own.

Fd scratch_file() { return Fd(checked(memfd_create("output", MFD_CLOEXEC), "memfd_create")); }

std::string content_of(const Fd& file) {
  checked(lseek(file.get(), 0, SEEK_SET), "lseek");
  return std::string(absl::StripAsciiWhitespace(read_all(file.get())));
}

}  // namespace

std::filesystem::path end_program() { return sweep_directory() / "braid-sweep-end"; }

std::string output_of(const Command& command, const Environment& environment) {
  const Fd output = scratch_file();
  const Fd errors = scratch_file();
  // Detached, so that Ctrl-C does not cut short the commands that clean up after it.
  Process process(command, {environment, output.get(), errors.get(), true});
  const std::optional<int> status = process.wait(kProgramLimit);
  if (status == 0) return content_of(output);
  std::string why(absl::StripPrefix(content_of(errors), "braid: "));
  if (why.empty()) why = command.front() + " failed";
  if (status == kExitUsage) throw UsageError(why);
  throw std::runtime_error(why);
}

Agent::Agent(std::string name, const Command& command, const Environment& environment,
             const StopSignals& signals)
    : name_(std::move(name)),
      signals_(signals),
      errors_(scratch_file()),
      link_(start(command, environment)) {
  greet();
}

Agent::Agent(std::string name, Fd socket, const StopSignals& signals)
    : name_(std::move(name)), signals_(signals), link_(std::move(socket)) {
  greet();
}

Agent::~Agent() {
  if (std::uncaught_exceptions() > 0) return;
  ::send(link_.fd(), Link::kFarewell.data(), Link::kFarewell.size(), MSG_NOSIGNAL);
}

void Agent::dismiss(Nanos limit) noexcept {
  shutdown(link_.fd(), SHUT_WR);
  pollfd hang_up{link_.fd(), POLLRDHUP};
  TEMP_FAILURE_RETRY(poll(&hang_up, 1, limit / 1ms));
}

Fd Agent::start(const Command& command, const Environment& environment) {
  std::array<int, 2> sockets{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()), "socketpair");
  Fd ours(sockets[0]);
  const Fd theirs(sockets[1]);
  process_.emplace(command, Process::Options{environment, theirs.get(), errors_.get()});
  return ours;
}

void Agent::greet() { description_ = call({{"do", "hello"}, {"version", kLinkVersion}}); }

Json Agent::call(const Json& request, Nanos limit, Agent* partner) {
  send(request);
  std::array<pollfd, 3> watched{{{signals_.fd(), POLLIN},
                                 {link_.fd(), POLLIN},
                                 {partner != nullptr ? partner->link_.fd() : -1, POLLIN}}};
  const int ready =
      checked(TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), limit / 1ms)), "poll");
  if (ready == 0) throw std::runtime_error(name_ + " does not answer");

  if (signals_.interrupt(0s)) throw Interrupted();
  if (watched[2].revents == 0) return receive();
  partner->receive();
  throw std::runtime_error(partner->name_ + " spoke out of turn");
}

Json Agent::receive() {
  std::optional<Json> reply;
  try {
    reply = link_.receive(kReplyLimit);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(format("{}: {}", name_, error.what()));
  }
  if (!reply) {
    const std::string words = errors_ ? content_of(errors_) : "";
    throw std::runtime_error(words.empty() ? name_ + " has gone" : words);
  }
  if (reply->contains("failed")) {
    throw TrialFailed(
        reply->at("failed") == Outcome::kQpFailed ? Outcome::kQpFailed : Outcome::kNothingMoved,
        printable(reply->value("why", "")));
  }
  if (!reply->contains("error")) return std::move(*reply);
  const std::string why = format("{}: {}", name_, printable(reply->at("error").get<std::string>()));
  if (reply->value("usage", false)) throw UsageError(why);
  throw std::runtime_error(why);
}

Pair::Pair(Agent& initiator, Agent& target, const Trial& trial)
    : initiator_(initiator),
      target_(target),
      trial_(trial),
      patience_(trial.method.timeout + Agent::kReplyLimit) {}

void Pair::connect() {
  const auto open = [&](Agent& end) {
    return end.call({{"do", "open"}, {"trial", trial_}, {"target", &end == &target_}}, patience_)
        .at("address");
  };
  const Json initiator = open(initiator_);
  const Json target = open(target_);
  initiator_.call({{"do", "join"}, {"address", target}}, patience_);
  target_.call({{"do", "join"}, {"address", initiator}}, patience_);
}

Sample Pair::measure() {
  Sample sample;
  try {
    const Json stream = run_phase("stream", trial_.point.size, sample);
    sample.bytes = stream.at("bytes");
    sample.elapsed = stream.at("elapsed");
    if (!trial_.goodput_only) {
      sample.latency = run_phase("ping", trial_.latency_size(), sample).at("latency");
      if (trial_.point.is_braid()) check_data(sample);
    }
  } catch (const TrialFailed& failure) {
    sample.outcome = failure.outcome;
    sample.failure = failure.what();
  }
  close(sample);
  return sample;
}

// With the clock stopped and the faults still on, every byte of every message is compared.
void Pair::check_data(Sample& sample) {
  const Nanos until = monotonic_now() + trial_.method.checking_time();
  do {
    run_phase("round", trial_.point.size, sample);
  } while (monotonic_now() < until);
}

Json Pair::run_phase(const char* phase, uint32_t size, Sample& sample) {
  target_.send({{"do", "serve"}, {"size", size}});
  Json reply = initiator_.call({{"do", phase}}, kPhaseLimit, &target_);
  const Json check{{"do", "check"},
                   {"first", reply.value("first", uint64_t{0})},
                   {"end", reply.value("end", uint64_t{0})},
                   {"size", size}};
  for (Agent* end : {&target_, &initiator_}) {
    sample.verified_bytes += end->call(check, patience_).at("bytes").get<uint64_t>();
  }
  return reply;
}

void Pair::close(Sample& sample) {
  for (Agent* end : {&target_, &initiator_}) {
    const Json report = end->call({{"do", "close"}}, patience_);
    sample.counts += report.at("counts").get<Counts>();
    sample.flows_used = std::max(sample.flows_used, report.value("flows", 0U));
    sample.profile = printable(report.value("profile", ""));
  }
}

}  // namespace braid::sweep
