#include "drivers/port/dpdk/eal.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <rte_memory.h>
#include <sched.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <mutex>

#include "drivers/os/bare/huge_pages.h"
#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "drivers/port/dpdk/ethdev.h"

namespace braid::dpdk {
namespace {

constexpr size_t kBaseMemoryMiB = 32;

std::mutex logged_error_mutex;
std::string logged_error;

// DPDK's own lines are shown only at the debug level. The one that explains a failure becomes part
// of our message instead.
ssize_t on_log(void* /*cookie*/, const char* text, size_t size) {
  const std::string line(absl::StripAsciiWhitespace({text, size}));
  spdlog::debug("DPDK: {}", line);
  const std::lock_guard lock(logged_error_mutex);
  if (logged_error.empty() && rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_ERR)) {
    logged_error = line;
  }
  return static_cast<ssize_t>(size);
}

int move_to_huge_pages(const rte_memseg_list* list, void* /*argument*/) {
  use_huge_pages({static_cast<uint8_t*>(list->base_va), list->len});
  return 0;
}

}  // namespace

std::string take_logged_error() {
  const std::lock_guard lock(logged_error_mutex);
  return logged_error.empty() ? "" : absl::StrCat(" (DPDK: ", std::exchange(logged_error, {}), ")");
}

void start_eal(const EalSettings& settings, std::span<const PortSettings> ports) {
  cpu_set_t cpus;
  checked(sched_getaffinity(0, sizeof cpus, &cpus), "sched_getaffinity");
  int first_cpu = 0;
  while (CPU_ISSET(first_cpu, &cpus) == 0) ++first_cpu;
  std::vector<std::string> arguments{"braidd", "--no-shconf", "--no-telemetry", "--lcores",
                                     absl::StrCat("0@", first_cpu)};
  bool any_pci = false;
  size_t memory_mib = kBaseMemoryMiB;
  for (const PortSettings& port : ports) {
    memory_mib += (Ethdev::memory_bytes(port) >> 20) + 1;
    if (const Binding binding = binding_of(port); binding.kind == Binding::Kind::kPci) {
      arguments.insert(arguments.end(), {"--allow", binding.devargs});
      any_pci = true;
    }
  }
  // With no allow list, the EAL would probe every PCI device, the host's own NIC included.
  if (!any_pci) arguments.emplace_back("--no-pci");
  const bool hugepages = settings.hugepages.value_or(any_pci);
  if (hugepages) {
    arguments.emplace_back("--in-memory");
  } else {
    arguments.insert(arguments.end(), {"--no-huge", "-m", absl::StrCat(memory_mib)});
  }
  arguments.insert(arguments.end(), settings.extra_arguments.begin(),
                   settings.extra_arguments.end());

  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (std::string& argument : arguments) argv.push_back(argument.data());
  rte_openlog_stream(fopencookie(nullptr, "w", {.write = on_log}));
  if (rte_eal_init(static_cast<int>(argv.size()), argv.data()) < 0) {
    const char* remedy =
        !settings.extra_arguments.empty() ? "check dpdk.eal_arguments"
        : hugepages ? "it needs free hugepages, and `braid doctor` says how many"
                    : "it needs memory, and a directory that it may write in RUNTIME_DIRECTORY";
    throw std::runtime_error(absl::StrCat("DPDK would not start: ", rte_strerror(rte_errno),
                                          take_logged_error(), "; ", remedy));
  }
  if (rte_eal_has_hugepages() == 0) rte_memseg_list_walk(move_to_huge_pages, nullptr);
  // The EAL has pinned this thread, and threads started from it would inherit that.
  checked(sched_setaffinity(0, sizeof cpus, &cpus), "sched_setaffinity");
}

void stop_eal() { rte_eal_cleanup(); }

}  // namespace braid::dpdk
