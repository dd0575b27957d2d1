#include "perf/sweep/rigs/job_rig.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid::sweep {
namespace {

constexpr Nanos kEndingLimit = 2 * JobRun::kGrace + Agent::kReplyLimit;
constexpr size_t kMaxQuotedBytes = 200;

Command runner_of(Command job) {
  job.insert(job.begin(), {end_program(), "job"});
  return job;
}

CounterValues rise(const CounterValues& before, const CounterValues& after) {
  CounterValues risen;
  for (const auto& [name, value] : after) {
    const auto earlier = before.find(name);
    if (earlier != before.end() && value > earlier->second) risen[name] = value - earlier->second;
  }
  return risen;
}

Sample sample_of(const CounterValues& counters) {
  const auto count = [&](const char* name) {
    return counters.contains(name) ? counters.at(name) : 0;
  };
  return {.bytes = count("rx_payload_bytes"),
          .counts = {.arrived = count("rx_frames") - count("rx_foreign_frames"),
                     .dropped = count("injected_losses"),
                     .overflows = count("injected_overflows"),
                     .data_packets = count("rx_data_packets") + count("rx_ud_packets"),
                     .needed_retransmits = count("rx_needed_retransmits"),
                     .spurious_retransmits = count("rx_spurious_retransmits"),
                     .reordered = count("injected_reorders")},
          .counters = counters};
}

std::string printable_lines(const std::string& output) {
  std::string text;
  for (const absl::string_view line : absl::StrSplit(output, '\n')) {
    text += printable(std::string(line)) + '\n';
  }
  absl::StripTrailingAsciiWhitespace(&text);
  return text;
}

/// A long one is cut, between two UTF-8 characters.
std::string last_line_of(const std::string& output) {
  const std::string line = output.substr(output.rfind('\n') + 1);
  size_t size = std::min(line.size(), kMaxQuotedBytes);
  while (size > 0 && (line[size] & 0xc0) == 0x80) --size;
  return line.substr(0, size);
}

}  // namespace

JobRig::JobRig(const Options& options, Cluster& cluster, Log log)
    : options_(options),
      cluster_(cluster),
      log_(std::move(log)),
      runner_(cluster.start("the job", 0, runner_of(options.job))) {}

// The runner would otherwise be killed before it had ended the job.
JobRig::~JobRig() { runner_->dismiss(kEndingLimit); }

Sample JobRig::measure(const Trial& trial) {
  const Nanos timeout = trial.method.timeout;
  cluster_.hold(trial.point);
  const CounterValues before = cluster_.counters();
  JobRun run = runner_->call({{"do", "run"}, {"timeout", timeout}, {"pattern", options_.pattern}},
                             timeout + kEndingLimit);
  Sample sample = sample_of(rise(before, cluster_.counters()));
  cluster_.hold({});

  run.output = printable_lines(run.output);
  log_(run.output);
  judge(run, timeout, sample);
  return sample;
}

void JobRig::judge(const JobRun& run, Nanos timeout, Sample& sample) const {
  sample.elapsed = run.elapsed;
  if (run.status == JobRun::kTimedOut) {
    sample.outcome = Outcome::kTimedOut;
    sample.failure = format("the job was still running after {}", format_time(timeout));
  } else if (run.status != 0) {
    sample.outcome = Outcome::kJobFailed;
    sample.failure = format("the job's exit status was {}", run.status);
    if (!run.output.empty()) sample.failure += format(", after \"{}\"", last_line_of(run.output));
  } else if (options_.pattern.empty()) {
    sample.job_speed = 1.0s / run.elapsed;
  } else if (run.figure < 0) {
    sample.outcome = Outcome::kNoFigure;
    sample.failure = "--pattern picked no number from the job's output";
  } else {
    sample.job_figure = run.figure;
    sample.job_speed = options_.lower_is_better ? 1 / run.figure : run.figure;
  }
}

}  // namespace braid::sweep
