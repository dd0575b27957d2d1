#include "apps/braid/admin/commands.h"
#include "apps/common/braid_commands.h"

namespace braid::cli {
namespace {

void add_interval(CLI::App& command, Nanos& target, const char* purpose) {
  const auto parse = [](const std::string& text) {
    const std::optional<Nanos> time = parse_time(text);
    return time >= 10ms && time <= 3600s ? time : std::nullopt;
  };
  add_parsed(command, "--interval", target, parse, "a time from 10ms to 3600s", purpose)
      ->type_name("TIME");
}

}  // namespace

void define_status(CLI::App& app) {
  auto [command, options] = add_command<StatusOptions>(
      app, "status", "Show rates, workers, ports, clients, QPs and counters", print_status);
  command.add_flag("--json", options.json, "Everything, as JSON");
  command.add_flag("--flows", options.flows, "Also each QP's flows");
  add_interval(command, options.interval, "Measure rates over this time; by default 200ms");

  auto [top, live] =
      add_command<TopOptions>(app, "top", "Show the same, live, with the busiest first", show_top);
  top.add_flag("--flows", live.flows, "Also each QP's flows");
  add_interval(top, live.interval, "Between views; by default 1s");
  top.add_option("--count", live.count, "Print this many views as plain text, and end")
      ->check(within(int64_t{1}, INT64_MAX));
}

void define_planes(CLI::App& app) {
  auto [command, options] =
      add_command<PingOptions>(app, "ping", "Send MetaRoCE echoes on every plane", ping);
  command.add_option("ADDRESS", options.address, "The peer's address, as in its GID")->required();
  command.add_option("--count", options.count, "Echoes on each plane")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  add_time(command, "--timeout", options.timeout, "How long to wait for each; by default 1s");
  command.add_option("--device", options.device, "By default, the first");

  for (const bool drained : {true, false}) {
    auto [drain, port] = add_command<std::string>(
        app, drained ? "drain" : "undrain",
        drained ? "Take a port out of use, for maintenance" : "Use a drained port again",
        [drained](const std::string& name) { set_drained(name, drained); });
    drain.add_option("PORT", port, "Its name (braid0:1), plane, address or device")->required();
  }
}

void define_capture(CLI::App& app) {
  auto [command, options] = add_command<CaptureOptions>(
      app, "capture", "Write the frames sent and received to a pcap file", capture);
  command.add_option("--write", options.file, "The file")->type_name("FILE")->required();
  command.add_option("--count", options.count, "Stop after this many frames, and not at Ctrl-C")
      ->check(within(int64_t{1}, INT64_MAX));
  command.add_option("--device", options.device, "By default, the first");
}

void define_service(CLI::App& app) {
  app.add_subcommand("reload", "Make the daemon read its file again, and name what needs a restart")
      ->callback(reload);
  auto [command, options] = add_command<RetireOptions>(
      app, "retire", "Make the daemon refuse new programs and end when idle, for an upgrade",
      retire);
  CLI::Option* wait = command.add_flag("--wait", options.wait, "Return when it has ended");
  command.add_flag("--cancel", options.cancel, "Take new programs again")->excludes(wait);
}

}  // namespace braid::cli
