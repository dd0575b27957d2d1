#include <absl/strings/str_join.h>

#include <set>
#include <thread>

#include "apps/braid/admin/commands.h"
#include "apps/braid/admin/control.h"
#include "drivers/config/units.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cli {
namespace {

/// Returns an answer for each echo, which is null if none came in time.
Json await_answers(Control& daemon, const Json& echoes, const PingOptions& options) {
  Json request{{"command", "read_echoes"}, {"device", options.device}};
  for (const Json& echo : echoes) request["tickets"].push_back(echo.at("ticket"));
  const Nanos deadline = monotonic_now() + options.timeout;
  for (;;) {
    std::this_thread::sleep_for(2ms);
    Json answers = daemon.call(request);
    if (std::ranges::none_of(answers, &Json::is_null) || monotonic_now() > deadline) return answers;
  }
}

std::string describe(const Json& answer) {
  if (answer.is_null()) return "no answer";
  const uint32_t active = answer.at("active_ports");
  return format("{}, {} flows{}", format_time(Nanos(answer.at("rtt_ns").get<int64_t>())),
                answer.at("flows").get<uint32_t>(),
                active != 0 ? format(", active ports {:#b}", active) : "");
}

}  // namespace

void ping(const PingOptions& options) {
  Control daemon;
  std::set<std::string> silent;  // The ports that have had no answer in any round.
  for (uint32_t round = 0; round < options.count; ++round) {
    const Json echoes = daemon.call(
        {{"command", "send_echoes"}, {"device", options.device}, {"address", options.address}});
    const Json answers = await_answers(daemon, echoes, options);
    for (size_t plane = 0; plane < echoes.size(); ++plane) {
      const std::string port = echoes[plane].at("port");
      fmt::print("{} to {}: {}\n", port, echoes[plane].at("address").get<std::string>(),
                 describe(answers[plane]));
      if (round == 0) silent.insert(port);
      if (!answers[plane].is_null()) silent.erase(port);
    }
    std::fflush(stdout);
  }
  if (!silent.empty()) throw std::runtime_error("no answer on " + absl::StrJoin(silent, ", "));
}

void set_drained(const std::string& port, bool drained) {
  const Json reply = Control().call({{"command", "drain"}, {"port", port}, {"drained", drained}});
  fmt::print("{} is {}\n", reply.at("port").get<std::string>(), drained ? "drained" : "in use");
}

}  // namespace braid::cli
