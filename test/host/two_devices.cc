#include "test/host/two_devices.h"

#include <absl/strings/match.h>

#include "drivers/os/layout.h"

namespace braid::test {

std::string source(const std::string& path) { return data_directory().parent_path() / path; }

std::string install_under(const std::string& root) {
  const Result result = run({"meson", "install", "--no-rebuild", "--destdir", root, "-C",
                             program_directory().parent_path()});
  if (result.status != 0) throw std::runtime_error("meson install: " + result.out + result.err);
  for (const std::filesystem::path& path : std::filesystem::recursive_directory_iterator(root)) {
    if (path.string().ends_with("/bin/braidd")) return path.parent_path().parent_path();
  }
  throw std::runtime_error("braidd was not installed");
}

void TwoDevices::configure(const std::string& settings, const std::string& of_braid0) const {
  write_file(file, format("socket: {}\n"
                          "devices:\n"
                          "  - {{name: braid0, {} ports: [{{driver: udp, address: {}}}]}}\n"
                          "  - {{name: braid1, ports: [{{driver: udp, address: {}}}]}}\n"
                          "{}\n",
                          socket, of_braid0, address(0), address(1), settings));
}

void TwoDevices::start(const std::string& settings, const Environment& environment,
                       const Command& wrapper) {
  configure(settings);
  daemon.emplace(wrapper + Command{built("braidd"), "--config", file}, environment);
  eventually([&] { return daemon->has_ended() || braid({"status", "--json"}).status == 0; });
  if (daemon->has_ended()) throw std::runtime_error(daemon->errors_so_far());
}

Program TwoDevices::start_braid(const Command& arguments, const std::string& at) const {
  return Program(Command{built("braid")} + arguments, {{"BRAID_SOCKET", at.empty() ? socket : at}});
}

bool TwoDevices::comes_to_log(const std::string& text) const {
  return eventually([&] { return absl::StrContains(daemon->errors_so_far(), text); });
}

}  // namespace braid::test
