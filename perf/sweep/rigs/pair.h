// The directing side of link.h.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "drivers/os/process.h"
#include "drivers/os/signals.h"
#include "perf/sweep/link.h"

namespace braid::sweep {

struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("interrupted") {}
};

/// The program that is one end.
std::filesystem::path end_program();

/// Runs a program to its end and returns its output. Throws its last words if it fails, as a
/// UsageError if that is its status.
std::string output_of(const Command& command, const Environment& environment = {});

/// Stands for one end, which has answered the greeting.
class Agent {
 public:
  static constexpr Nanos kReplyLimit = 30s;

  /// Starts it on this machine. `name` goes before its errors.
  Agent(std::string name, const Command& command, const Environment& environment,
        const StopSignals& signals);

  /// Takes a connection to `braid sweep --server`.
  Agent(std::string name, Fd socket, const StopSignals& signals);

  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent();

  const Json& description() const { return description_; }
  pid_t pid() const { return process_->pid(); }

  void send(const Json& request) { link_.send(request); }

  /// Throws what the end reports, or what `partner` does meanwhile.
  Json call(const Json& request, Nanos limit = kReplyLimit, Agent* partner = nullptr);

  /// Tells the end that no more requests come, and waits for it to finish.
  void dismiss(Nanos limit) noexcept;

 private:
  Fd start(const Command& command, const Environment& environment);
  void greet();
  Json receive();

  const std::string name_;
  const StopSignals& signals_;
  Fd errors_;
  std::optional<Process> process_;
  Link link_;
  Json description_;
};

/// Takes two ends through a trial.
class Pair {
 public:
  Pair(Agent& initiator, Agent& target, const Trial& trial);

  void connect();

  /// Also disconnects, whatever the outcome.
  Sample measure();

 private:
  Json run_phase(const char* phase, uint32_t size, Sample& sample);
  void check_data(Sample& sample);
  void close(Sample& sample);

  Agent& initiator_;
  Agent& target_;
  const Trial& trial_;
  const Nanos patience_;
};

}  // namespace braid::sweep
