#include "perf/sweep/results/conditions.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "drivers/config/units.h"
#include "drivers/os/format.h"
#include "perf/sweep/results/report.h"
#include "perf/sweep/rigs/sim_rig.h"
#include "perf/sweep/rigs/tcp_rig.h"

namespace braid::sweep {
namespace {

using Document = nlohmann::ordered_json;

bool has_tcp(const std::vector<Row>& rows) {
  return std::ranges::any_of(rows, &Point::is_kernel_tcp, &Row::point);
}

Document unless_empty(const std::string& text) {
  return text.empty() ? Document() : Document(text);
}

}  // namespace

Conditions::Conditions(const Options& options)
    : options_(options),
      method_(options.method()),
      lab_settings_(options.settings.empty() ? Document() : Document(read_file(options.settings))) {
}

// Empty unless the lab is the sweep's own.
std::string Conditions::wire() const {
  if (!options_.has_own_lab()) return "";
  return options_.wire.empty() ? BRAID_DEFAULT_WIRE : options_.wire;
}

Document Conditions::settings(const std::vector<Row>& rows) const {
  const Effort effort = options_.effort();
  size_t repeats = effort.budget ? 0 : effort.most_repeats;
  for (const Row& row : rows) repeats = std::max(repeats, row.samples.size());
  Document json{{"mode", options_.sim            ? "sim"
                         : options_.peer.empty() ? "lab"
                                                 : "peer"},
                {"fabric", unless_empty(options_.sim ? SimRig::kFabric : "")},
                {"wire", unless_empty(wire())},
                {"tcp_wire", unless_empty(has_tcp(rows) ? TcpRig::kWire : "")},
                {"lab_settings", lab_settings_},
                {"repeats", repeats},
                {"budget_seconds", effort.budget ? Document(*effort.budget / 1.0s) : Document()},
                {"precision_percent", effort.precision},
                {"timeout_seconds", method_.timeout / 1.0s},
                {"user", unless_empty(options_.user)},
                {"uid", initiator.at("uid")}};
  if (!options_.job.empty()) {
    json["job"] = {{"command", options_.job},
                   {"pattern", unless_empty(options_.pattern)},
                   {"lower_is_better", options_.lower_is_better || options_.pattern.empty()}};
    return json;
  }
  json.update({{"memory", method_.shared_memory ? "shared" : "ordinary"},
               {"goodput_seconds", method_.duration / 1.0s},
               {"warm_up_seconds", method_.warm_up() / 1.0s},
               {"latency_seconds", method_.latency_time() / 1.0s},
               {"seed", options_.seed}});
  return json;
}

Document Conditions::document(const char* status, const std::vector<Row>& rows) const {
  return {{"format", "braid-sweep"},
          {"version", kFormatVersion},
          {"simulated", options_.sim},
          {"status", status},
          {"started", format("{:%FT%TZ}", fmt::gmtime(started_))},
          {"machine", initiator.at("machine")},
          {"device", initiator.at("device")},
          {"target", target},
          {"daemons", daemons},
          {"settings", settings(rows)}};
}

std::string Conditions::place() const {
  if (options_.sim) return format("SIMULATED: two hosts, {}", SimRig::kFabric);
  if (options_.has_own_lab()) return format("Braid in a lab on the {} wire", wire());
  if (options_.lab) return "Braid in the lab that is up";
  if (options_.job.empty()) return "Braid to " + options_.peer;
  std::vector<std::string> names;
  for (const Json& daemon : daemons) names.push_back(daemon.at("name"));
  return format("Braid on {}", fmt::join(names, ", "));
}

std::string Conditions::heading(const std::vector<Row>& rows) const {
  const Trial first{rows.front().point, method_};
  const auto all_have_the_same = [&](auto Point::* field) {
    return std::ranges::all_of(
        rows, [&](const Row& row) { return row.point.*field == first.point.*field; });
  };
  std::string text = place();
  if (!options_.user.empty()) text += ", run as " + options_.user;
  if (has_tcp(rows)) text += format("; TCP on {}", TcpRig::kWire);
  text = printable(text) + ".\n";
  if (!all_have_the_same(&Point::rate_gbps)) {
    text += "Loss comes after the link. With no link added, the CPU or the wire is the limit.\n";
  } else if (first.point.rate_gbps > 0) {
    text += format("Loss comes after a link of {:g} Gb/s.\n", first.point.rate_gbps);
  }
  if (first.point.is_job()) {
    return text + format("Medians of n runs of: {}\n",
                         printable(format("{}", fmt::join(options_.job, " "))));
  }
  text += format("Medians of n turns of {}.", format_time(method_.duration));
  if (!all_have_the_same(&Point::size)) return text + '\n';
  return text + format(" Goodput of {} messages; latency of {} ones, from post to completion.\n",
                       format_size(first.point.size), format_size(first.latency_size()));
}

}  // namespace braid::sweep
