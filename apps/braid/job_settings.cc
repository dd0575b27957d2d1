#include "apps/braid/job_settings.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "drivers/channel/socket.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLabHost = "braid-lab-node";

struct Setting {
  std::string name;
  std::string value;
  std::vector<std::string> rivals;  // Other names for it, and settings that it conflicts with.
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// What is set in the libraries' files of NAME=VALUE lines, which the environment would override.
/// Open MPI's file in /etc is the distribution's, and Debian's turns UCX off, so it does not count.
std::set<std::string> names_in_files() {
  std::set<std::string> names;
  const auto read = [&](const fs::path& path, const std::string& prefix = "") {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      const std::string name = line.substr(0, line.find('='));
      names.insert(prefix + std::string(absl::StripAsciiWhitespace(name)));
    }
  };
  const fs::path home = variable("HOME");
  const fs::path nccl_file = variable("NCCL_CONF_FILE");
  const fs::path ucx_directory = variable("UCX_CONFIG_DIR");
  read(nccl_file.empty() ? home / ".nccl.conf" : nccl_file);
  for (const fs::path& path : {home / ".rccl.conf", home / "ucx.conf", ucx_directory / "ucx.conf"})
    read(path);
  for (const char* path : {"/etc/nccl.conf", "/etc/rccl.conf", "/etc/ucx/ucx.conf", "ucx.conf"})
    read(path);
  read(home / ".openmpi/mca-params.conf", "OMPI_MCA_");
  return names;
}

/// A later setting of the same name replaces an earlier one.
Environment not_yet_made(const std::vector<Setting>& settings) {
  const std::set<std::string> in_files = names_in_files();
  const auto is_made = [&](const std::string& name) {
    return std::getenv(name.c_str()) != nullptr || in_files.contains(name);
  };
  Environment environment;
  for (const auto& [name, value, rivals] : settings) {
    if (!is_made(name) && std::ranges::none_of(rivals, is_made)) environment[name] = value;
  }
  return environment;
}

// From `braid topology`. The place beside the socket is for containers, which mount that directory.
std::optional<fs::path> topology_file() {
  const fs::path socket = fs::absolute(channel::socket_path());
  for (const fs::path& directory : {socket.parent_path(), fs::path("/etc/braid")}) {
    fs::path file = directory / "nccl-topology.xml";
    std::error_code absent;
    if (fs::file_size(file, absent) > 0 && !absent) return file;
  }
  return std::nullopt;
}

std::vector<Setting> everywhere() {
  return {
      // Fail, and do not fall back to sockets or to a vendor's plugin.
      {"NCCL_NET", "IB"},
      {"NCCL_NET_PLUGIN", "none"},
      // Conda's NCCL would otherwise find the libibverbs beside it.
      {"NCCL_IBVERBS_LIB", library_directory() / "libibverbs.so.1"},
      // GPU memory cannot be registered, and NCCL would try if nvidia_peermem is loaded.
      {"NCCL_NET_GDR_LEVEL", "LOC", {"NCCL_IB_GDR_LEVEL"}},
      // With LL and LL128 the GPU polls flags inside the payload, which is not shown to be safe.
      {"NCCL_PROTO", "Simple"},

      {"UCX_TLS", "^tcp"},
      {"UCX_IB_GPU_DIRECT_RDMA", "no"},

      // By itself Open MPI takes UCX only for Mellanox's devices.
      {"OMPI_MCA_pml", "ucx"},
      {"OMPI_MCA_osc", "ucx,sm", {"OMPI_MCA_pml"}},
      {"OMPI_MCA_opal_common_ucx_tls", "any", {"OMPI_MCA_pml_ucx_tls", "OMPI_MCA_osc_ucx_tls"}},
      {"OMPI_MCA_opal_common_ucx_devices",
       "any",
       {"OMPI_MCA_pml_ucx_devices", "OMPI_MCA_osc_ucx_devices"}},
  };
}

}  // namespace

Environment job_settings() {
  std::vector<Setting> settings = everywhere();
  if (const auto file = topology_file()) settings.push_back({"NCCL_TOPO_FILE", *file});
  return not_yet_made(settings);
}

Environment job_settings_in_lab(uint32_t node) {
  const std::string host = format("{}{}", kLabHost, node);
  std::vector<Setting> settings = everywhere();
  settings.insert(settings.end(),
                  {
                      // No shared memory between nodes.
                      {"NCCL_HOSTID", host},
                      {"UCX_TLS", "rc_v,self"},
                      // Set-up traffic stays on this machine.
                      {"NCCL_SOCKET_IFNAME", "lo"},
                      {"GLOO_SOCKET_IFNAME", "lo"},
                      {"OMPI_MCA_oob_tcp_if_include", "lo", {"OMPI_MCA_oob_tcp_if_exclude"}},
                      {"OMPI_MCA_btl_tcp_if_include", "lo", {"OMPI_MCA_btl_tcp_if_exclude"}},
                  });
  Environment environment = not_yet_made(settings);
  // A launcher on one node starts ranks on the others, and that name was ours, not the user's.
  if (variable("NCCL_HOSTID").starts_with(kLabHost)) environment["NCCL_HOSTID"] = host;
  return environment;
}

}  // namespace braid::cli
