#include "apps/braid/lab/routers.h"

#include <absl/strings/ascii.h>
#include <sys/mman.h>

#include "apps/braid/admin/control.h"
#include "apps/braid/lab/fabric.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "transport/wire/format.h"

namespace braid::cli {
namespace {

constexpr Nanos kScriptLimit = 60s;
constexpr int kCommandNotFound = 127;
constexpr uint32_t kLossSteps = 1'000'000;

constexpr const char* kAskWhetherMarksWork =
    "! nft --check 'add table t; add chain t c; add rule t c ip ecn set ce' || echo yes";

// An ordinary user's search path lacks ip, tc and nft.
Environment with_system_programs() {
  const char* path = std::getenv("PATH");
  return {{"PATH", format("{}:/usr/sbin:/sbin", path != nullptr ? path : "/usr/bin:/bin")}};
}

std::string content_of(const Fd& file) {
  lseek(file.get(), 0, SEEK_SET);
  return std::string(absl::StripAsciiWhitespace(read_all(file.get())));
}

}  // namespace

std::string LabRouters::run_script(const std::string& place, const std::string& script) const {
  const Fd output(checked(memfd_create("output", MFD_CLOEXEC), "memfd_create"));
  const Fd errors(checked(memfd_create("errors", MFD_CLOEXEC), "memfd_create"));
  Process shell(namespaces_.inside(place, {"sh", "-ec", script}),
                {with_system_programs(), output.get(), errors.get()});
  const std::optional<int> status = shell.wait(kScriptLimit);
  if (status == 0) return content_of(output);
  const std::string why = status ? content_of(errors) : "it took too long";
  throw std::runtime_error(
      format("{}: {}{}", place, why.substr(0, why.find('\n')),
             status == kCommandNotFound ? "; the routed wire needs iproute2 and nftables" : ""));
}

void LabRouters::build(const LabOptions& options) const {
  namespaces_.create(LabFabric(options).places(), options.owner);
  // Recent kernels let only the host's own root change packets.
  const bool marks = !run_script(LabFabric::leaf(0, 0), kAskWhetherMarksWork).empty();
  LabFabric(options, marks).set_up(namespaces_, std::bind_front(&LabRouters::run_script, this));
  if (!marks)
    fmt::print(stderr, "the routers will only drop: this kernel lets only root mark ECN\n");
}

std::vector<std::string> LabRouters::select(Namer name, std::optional<uint32_t> plane,
                                            std::optional<uint32_t> index) const {
  namespaces_.path(name(plane.value_or(0), index.value_or(0)));  // Throws if there is no such one.
  const std::map<std::string, int> all = namespaces_.descriptors();
  std::vector<std::string> chosen;
  for (uint32_t p = 0; p < wire::kMaxPlanes; ++p) {
    for (uint32_t i = 0; all.contains(name(p, i)); ++i) {
      if (plane.value_or(p) == p && index.value_or(i) == i) chosen.push_back(name(p, i));
    }
  }
  return chosen;
}

void LabRouters::set_links(const FabricPart& part, const char* state) const {
  for (const std::string& leaf : select(LabFabric::leaf, part.plane, part.node)) {
    run_script(leaf, format("ip link set {} {}", LabFabric::kNodeLink, state));
  }
}

void LabRouters::set_spine_loss(const FabricPart& part, double loss) const {
  std::string rules = format("flush chain {} faults", LabFabric::kTable);
  if (loss > 0) {
    const std::string chance =
        loss < 1 ? format("numgen random mod {} < {:.0f}", kLossSteps, loss * kLossSteps) : "";
    rules += format("; add rule {} faults {} counter name lost drop", LabFabric::kTable, chance);
  }
  for (const std::string& spine : select(LabFabric::spine, part.plane, part.spine)) {
    run_script(spine, format("nft '{}'", rules));
  }
}

void LabRouters::fail(const FabricPart& part) const {
  if (part.spine) {
    set_spine_loss(part, part.loss.value_or(1));
  } else if (part.loss) {
    throw UsageError("--loss is for a --spine");
  } else if (part.node || part.plane) {
    set_links(part, "down");
  } else {
    throw UsageError("name what is to fail: a --spine, a --node's link or a --plane");
  }
}

void LabRouters::repair(const FabricPart& part) const {
  if (!part.node) set_spine_loss(part, 0);
  if (!part.spine) set_links(part, "up");
}

void LabRouters::print_counters(bool as_json) const {
  Json routers = Json::object();
  for (const Namer kind : {LabFabric::leaf, LabFabric::spine}) {
    for (const std::string& router : select(kind, std::nullopt, std::nullopt)) {
      const Json listing = Json::parse(run_script(router, "nft --json list counters"));
      for (const Json& entry : listing.at("nftables")) {
        if (!entry.contains("counter")) continue;
        const Json& counter = entry.at("counter");
        routers[router][counter.at("name").get<std::string>()] = counter.at("packets");
      }
    }
  }
  if (as_json) {
    fmt::print("{}\n", routers.dump(2));
    return;
  }
  constexpr const char* kRow = "{:<16}{:>12}{:>12}{:>12}{:>12}\n";
  fmt::print(kRow, "router", "forwarded", "marked", "overflowed", "lost");
  for (const auto& [name, packets] : routers.items()) {
    fmt::print(kRow, name, packets.at("forwarded").dump(), packets.at("marked").dump(),
               packets.at("overflowed").dump(), packets.at("lost").dump());
  }
}

void LabRouters::execute_in(const std::string& place, const Command& command) const {
  execute(namespaces_.inside(place, command), with_system_programs());
}

}  // namespace braid::cli
