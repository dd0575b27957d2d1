#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>

#include "apps/braid/admin/control.h"
#include "apps/braid/run/run.h"
#include "drivers/channel/socket.h"
#include "drivers/os/format.h"
#include "drivers/os/layout.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLabHost = "braid-lab-node";

struct Setting {
  std::string name;
  std::optional<std::string> value;      // Nullopt removes it from the environment.
  std::vector<std::string> conflicts;    // Other names for it, and settings that it conflicts with.
  const char* forced_because = nullptr;  // Unless null, it replaces the user's value.
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// What the user has set: in the environment, or else in the libraries' files of NAME=VALUE lines.
class UserSettings {
 public:
  // Open MPI's file in /etc is ignored: it is the distribution's, and Debian's turns UCX off.
  UserSettings() {
    const fs::path home = variable("HOME");
    const fs::path nccl_file = variable("NCCL_CONF_FILE");
    const fs::path ucx_directory = variable("UCX_CONFIG_DIR");
    read(nccl_file.empty() ? home / ".nccl.conf" : nccl_file);
    for (const fs::path& path :
         {home / ".rccl.conf", home / "ucx.conf", ucx_directory / "ucx.conf"})
      read(path);
    for (const char* path : {"/etc/nccl.conf", "/etc/rccl.conf", "/etc/ucx/ucx.conf", "ucx.conf"})
      read(path);
    read(home / ".openmpi/mca-params.conf", "OMPI_MCA_");
  }

  struct Entry {
    std::string value;
    std::string where;
  };

  std::optional<Entry> find(const std::string& name) const {
    if (const char* value = std::getenv(name.c_str())) return Entry{value, "the environment"};
    const auto found = in_files_.find(name);
    return found != in_files_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  void read(const fs::path& path, const std::string& prefix = "") {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      const std::pair<std::string, std::string> entry =
          absl::StrSplit(line, absl::MaxSplits('=', 1));
      in_files_.try_emplace(prefix + std::string(absl::StripAsciiWhitespace(entry.first)),
                            Entry{std::string(absl::StripAsciiWhitespace(entry.second)), path});
    }
  }

  std::map<std::string, Entry> in_files_;
};

void warn(const std::string& name, const UserSettings::Entry& entry,
          const std::string& consequence) {
  fmt::print(stderr, "braid: warning: {}={}, set in {}, {}\n", name, absl::CHexEscape(entry.value),
             entry.where, consequence);
}

// The user may set these, but NCCL would not say that they are why the job is not on Braid.
void warn_if_nccl_avoids_braid(const UserSettings& user) {
  if (const auto net = user.find("NCCL_NET"); net && !absl::EqualsIgnoreCase(net->value, "IB")) {
    warn("NCCL_NET", *net, "keeps NCCL off Braid");
  } else if (const auto disabled = user.find("NCCL_IB_DISABLE");
             disabled && std::strtol(disabled->value.c_str(), nullptr, 0) != 0) {
    warn("NCCL_IB_DISABLE", *disabled, "leaves NCCL with no network; unset it");
  }
}

/// A later setting of the same name replaces an earlier one.
Environment environment_for(const std::vector<Setting>& settings, const UserSettings& user) {
  warn_if_nccl_avoids_braid(user);
  const auto is_set = [&](const std::string& name) { return user.find(name).has_value(); };
  Environment environment;
  for (const auto& [name, value, conflicts, forced_because] : settings) {
    const auto theirs = user.find(name);
    if (!value || (!theirs && std::ranges::none_of(conflicts, is_set))) environment[name] = value;
    if (theirs && forced_because != nullptr && theirs->value != value) {
      environment[name] = value;
      warn(name, *theirs, format("is replaced by {}: {}", *value, forced_because));
    }
  }
  return environment;
}

// Finds the output of `braid topology`. Containers mount the socket's directory, so that comes
// first.
std::optional<fs::path> topology_file(const fs::path& socket) {
  for (const fs::path& directory : {fs::absolute(socket).parent_path(), fs::path("/etc/braid")}) {
    fs::path file = directory / "nccl-topology.xml";
    std::error_code absent;
    if (fs::file_size(file, absent) > 0 && !absent) return file;
  }
  return std::nullopt;
}

// The most workers that any of the daemon's devices has, so that ranks which see different devices
// agree. With no daemon the result is 1, and the program will report what is wrong.
uint32_t most_workers(const std::string& socket) {
  uint32_t most = 1;
  if (daemon_at(socket) == 0) return most;
  try {
    for (const channel::DeviceInfo& device : Control(socket).devices()) {
      most = std::max(most, device.workers);
    }
  } catch (const std::system_error& error) {
    fmt::print(stderr, "braid: warning: NCCL's QPs are not spread over the workers: {}\n",
               error.what());
  } catch (const std::runtime_error&) {
    return 1;  // The daemon has refused this user, and will refuse the program too.
  }
  return most;
}

// A QP stays on one worker, so an NCCL connection needs a QP for each. NCCL gives its QPs a message
// in turn, and has four messages in flight; to keep more QPs busy, it must split each message.
void spread_over_workers(uint32_t workers, std::vector<Setting>& settings) {
  constexpr const char* kQps = "NCCL_IB_QPS_PER_CONNECTION";
  constexpr uint32_t kMessagesInFlight = 4;
  if (workers > 1) settings.push_back({kQps, std::to_string(workers)});
  if (workers > kMessagesInFlight) settings.push_back({"NCCL_IB_SPLIT_DATA_ON_QPS", "1", {kQps}});
}

// With LL and LL128 the GPU polls flags inside the payload. LL needs whole 8-byte stores, so
// wherever it is allowed, the shim refuses buffers that would not get them. The shim knows those
// buffers by their relaxed ordering. LL is not the default, since no GPU has checked this.
void choose_protocols(const UserSettings& user, std::vector<Setting>& settings) {
  constexpr const char* kProtocols = "NCCL_PROTO";
  const std::string request = variable(channel::kNcclLlVariable);
  const bool asked = request == "1";
  if (!asked && !request.empty() && request != "0") {
    throw std::runtime_error(format("{} must be 0 or 1", channel::kNcclLlVariable));
  }
  if (!asked) {
    settings.push_back({kProtocols, "Simple"});
  } else if (variable(kProtocols) == "Simple") {  // As an earlier `braid env` has set it.
    settings.push_back({kProtocols, std::nullopt});
  }
  const auto chosen = user.find(kProtocols);
  if (asked || (chosen && !absl::EqualsIgnoreCase(chosen->value, "Simple"))) {
    settings.push_back(
        {"NCCL_IB_PCI_RELAXED_ORDERING", "1", {}, "it marks the buffers that LL uses"});
  }
  settings.push_back({"UCX_IB_PCI_RELAXED_ORDERING", "no"});
}

// The ranks that a launcher starts inherit its --gpu-memory.
bool takes_gpu_memory(bool asked) { return asked || channel::allows_gpu_memory(); }

// UCX is to register GPU memory, and NCCL is not. NCCL's kernels wait for the network, and a copy
// that the shim starts in the same context may wait for them.
void choose_gpu_memory(bool asked, std::vector<Setting>& settings) {
  if (!takes_gpu_memory(asked)) return settings.push_back({"UCX_IB_GPU_DIRECT_RDMA", "no"});
  settings.insert(
      settings.end(),
      {{channel::kGpuMemoryVariable, "1", {}, "--gpu-memory is given"},
       {"UCX_IB_GPU_DIRECT_RDMA", "try", {}, "--gpu-memory is for UCX to use"},
       {"NCCL_GIN_ENABLE", "0", {}, "its kernels could wait for ever for Braid's copies"}});
}

/// The settings of every job, and then `more`.
Environment common_settings_and(const std::vector<Setting>& more, const std::string& socket,
                                bool gpu_memory) {
  const UserSettings user;
  std::vector<Setting> settings{
      // Fail, and do not fall back to sockets or to a vendor's plugin.
      {"NCCL_NET", "IB"},
      {"NCCL_NET_PLUGIN", "none"},
      // Conda's NCCL would otherwise find the libibverbs beside it.
      {"NCCL_IBVERBS_LIB", library_directory() / "libibverbs.so.1"},
      {"NCCL_NET_GDR_LEVEL", "LOC", {}, "NCCL must use host buffers on Braid"},
      // NCCL 2.27 and later fuse the devices that are not on PCI, and then lose them.
      {"NCCL_NET_MERGE_LEVEL", "LOC", {}, "Braid joins ports itself, as planes"},
      // For a container without the preloaded library: 2.20 to 2.23 crash as they try to merge.
      {"NCCL_IB_MERGE_NICS", "0"},

      {"UCX_TLS", "^tcp"},

      // By itself Open MPI takes UCX only for Mellanox's devices.
      {"OMPI_MCA_pml", "ucx"},
      {"OMPI_MCA_osc", "ucx,sm", {"OMPI_MCA_pml"}},
      {"OMPI_MCA_opal_common_ucx_tls", "any", {"OMPI_MCA_pml_ucx_tls", "OMPI_MCA_osc_ucx_tls"}},
      {"OMPI_MCA_opal_common_ucx_devices",
       "any",
       {"OMPI_MCA_pml_ucx_devices", "OMPI_MCA_osc_ucx_devices"}},
  };
  choose_gpu_memory(gpu_memory, settings);
  choose_protocols(user, settings);
  spread_over_workers(most_workers(socket), settings);
  settings.insert(settings.end(), more.begin(), more.end());
  return environment_for(settings, user);
}

}  // namespace

Environment job_settings(const std::string& socket, bool gpu_memory) {
  std::vector<Setting> settings;
  if (const auto file = topology_file(socket)) settings.push_back({"NCCL_TOPO_FILE", *file});
  return common_settings_and(settings, socket, gpu_memory);
}

Environment job_settings_in_lab(const std::string& socket, uint32_t node, bool gpu_memory) {
  const std::string host = format("{}{}", kLabHost, node);
  const std::vector<Setting> settings{
      // No shared memory between nodes.
      {"NCCL_HOSTID", host},
      {"UCX_TLS", takes_gpu_memory(gpu_memory) ? "rc_v,self,cuda_copy" : "rc_v,self"},
      // Set-up traffic stays on this machine.
      {"NCCL_SOCKET_IFNAME", "lo"},
      {"GLOO_SOCKET_IFNAME", "lo"},
      {"OMPI_MCA_oob_tcp_if_include", "lo", {"OMPI_MCA_oob_tcp_if_exclude"}},
      {"OMPI_MCA_btl_tcp_if_include", "lo", {"OMPI_MCA_btl_tcp_if_exclude"}},
  };
  Environment environment = common_settings_and(settings, socket, gpu_memory);
  // A launcher on one node starts ranks on the others, so an inherited lab name is not the user's.
  if (variable("NCCL_HOSTID").starts_with(kLabHost)) environment["NCCL_HOSTID"] = host;
  return environment;
}

}  // namespace braid::cli
