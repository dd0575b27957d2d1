#include "perf/sweep/braid_rig.h"

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"
#include "perf/sweep/remote.h"
#include "transport/congestion/profile.h"

namespace braid::sweep {
namespace {

std::string braid_program() { return program_directory() / "braid"; }

Command end_on_node(const char* node) {
  return {braid_program(), "lab", "exec", "--quiet", node, "--", end_program(), "verbs", ""};
}

}  // namespace

Command local_end(const Options& options) {
  return {braid_program(), "run", "--quiet", "--", end_program(), "verbs", options.device};
}

BraidRig::PrivateLab::PrivateLab() {
  if (mkdtemp(directory_.data()) == nullptr) throw_errno("cannot make a directory for the lab");
}

BraidRig::PrivateLab::~PrivateLab() {
  try {
    output_of({braid_program(), "lab", "down"}, environment());
    std::filesystem::remove_all(directory_);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "braid: cannot remove the lab in %s: %s\n", directory_.c_str(),
                 error.what());
  }
}

void BraidRig::PrivateLab::up(const Options& options) const {
  Command command{braid_program(), "lab", "up", format("--exit-with={}", getpid()),
                  format("--planes={}", options.planes)};
  if (!options.wire.empty()) command.push_back("--wire=" + options.wire);
  std::string settings = options.settings;
  if (settings.empty()) {
    settings = directory_ + "/profiles.yaml";
    write_file(settings,
               format("profiles: [{{name: {}}}]", fmt::join(kBuiltinProfiles, "}, {name: ")));
  }
  command.push_back("--settings=" + settings);
  output_of(command, environment());
}

BraidRig::BraidRig(const Options& options, const StopSignals& signals) {
  if (options.peer.empty()) {
    lab_.emplace().up(options);
    initiator_.emplace("the initiator", end_on_node("1"), lab_->environment(), signals);
    target_.emplace("the target", end_on_node("0"), lab_->environment(), signals);
  } else {
    const ControlAddress peer("--peer", options.peer);
    initiator_.emplace("this host", local_end(options), Environment(), signals);
    target_.emplace("the peer", peer.connect(signals), signals);
  }
}

Sample BraidRig::measure(const Trial& trial) {
  Pair pair(*initiator_, *target_, trial);
  pair.connect();
  return pair.measure();
}

Json BraidRig::describe() const {
  return {{"initiator", initiator_->description()}, {"target", target_->description()}};
}

}  // namespace braid::sweep
