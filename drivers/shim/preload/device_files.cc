// Answers for the few files that programs expect of an RDMA NIC, which the kernel does not have
// for a Braid device.

// Otherwise <sys/stat.h> would rename our stat to stat64.
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "drivers/channel/socket.h"
#include "drivers/shim/common/preload_interface.h"
#include "drivers/shim/preload/next.h"

namespace braid::preload {
namespace {

constinit std::atomic<DeviceLookup> device_lookup = nullptr;  // Null until devices are listed.
constinit Next<int(const char*, int)> next_access("access");
constinit Next<int(const char*, struct stat*)> next_stat("stat");
constinit Next<int(int, const char*, struct stat*)> next_xstat("__xstat");
constinit Next<char*(const char*, char*)> next_realpath("realpath");

// Looks up the C library's functions now, because a signal handler may call them and must not call
// dlsym. A call that comes sooner, or that this C library lacks, goes straight to the kernel.
[[gnu::constructor]] void start() {
  next_access.get();
  next_stat.get();
  next_xstat.get();
  dlerror();
}

// Volatile, since the C library declares that its callers pass no null, and some do.
std::string_view text_of(const char* path) {
  const char* volatile unknown = path;
  return unknown != nullptr ? path : "";
}

// UCX skips a device unless /dev/infiniband/<dev_name> is a character device, which it never opens.
// The shim's dev_name is "../null", so an empty directory would do, but only root can make one.
const char* with_device_node(const char* path) {
  return text_of(path) == "/dev/infiniband/../null" ? "/dev/null" : path;
}

// NCCL and RCCL take these files to mean that every NIC can register GPU memory. A process that has
// Braid's devices has no others, and on those NCCL must use host buffers.
bool promises_gpu_direct(std::string_view path) {
  return device_lookup.load() != nullptr && (path.starts_with("/sys/kernel/mm/memory_peers") ||
                                             path.starts_with("/sys/module/nvidia_peermem/"));
}

// UCX 1.18 and later take this file to mean the same, and NCCL does not look for it. With it, UCX
// registers the memory of a GPU whose driver exports no dma-buf.
bool is_offered_to_ucx(std::string_view path) {
  return path == "/sys/module/nv_peer_mem/version" && device_lookup.load() != nullptr &&
         channel::allows_gpu_memory();
}

/// What DeviceLookup gives for NAME, if the path is /sys/class/infiniband/NAME/device. Else null.
const char* pci_address_at(std::string_view path) {
  constexpr std::string_view kBefore = "/sys/class/infiniband/";
  constexpr std::string_view kAfter = "/device";
  const DeviceLookup lookup = device_lookup;
  if (lookup == nullptr || !path.starts_with(kBefore)) return nullptr;
  path.remove_prefix(kBefore.size());
  std::array<char, NAME_MAX + 1> name{};
  if (!path.ends_with(kAfter) || path.size() >= name.size()) return nullptr;
  std::memcpy(name.data(), path.data(), path.size() - kAfter.size());
  return lookup(name.data());
}

// Before glibc 2.36, dlsym finds an old realpath that cannot allocate its result.
char* resolve(const char* path, char* resolved) {
  return resolved != nullptr ? next_realpath.get()(path, resolved) : canonicalize_file_name(path);
}

// NCCL pairs each GPU with the NICs that are nearest in the PCI tree, by this path. Some releases
// crash on devices that have none, so a device that is not on PCI gets one that leads nowhere.
char* resolve_device(const char* pci_address, char* resolved) {
  constexpr const char* kNotOnPci = "/sys/devices/virtual/infiniband/braid";
  if (*pci_address != '\0') {
    std::array<char, 64> link{};
    snprintf(link.data(), link.size(), "/sys/bus/pci/devices/%s", pci_address);
    if (char* found = resolve(link.data(), resolved)) return found;
  }
  if (resolved == nullptr) return strdup(kNotOnPci);
  snprintf(resolved, PATH_MAX, "%s", kNotOnPci);
  return resolved;
}

}  // namespace
}  // namespace braid::preload

using namespace braid::preload;

void braid_preload_set_device_lookup(DeviceLookup lookup) { device_lookup = lookup; }

int access(const char* path, int mode) noexcept {
  if (is_offered_to_ucx(text_of(path))) return 0;
  if (promises_gpu_direct(text_of(path))) {
    errno = ENOENT;
    return -1;
  }
  path = with_device_node(path);
  auto* next = next_access.found();
  return next != nullptr ? next(path, mode)
                         : static_cast<int>(syscall(SYS_faccessat, AT_FDCWD, path, mode));
}

int stat(const char* path, struct stat* status) noexcept {
  path = with_device_node(path);
  auto* next = next_stat.found();
  return next != nullptr ? next(path, status) : fstatat(AT_FDCWD, path, status, 0);
}

/// What stat is in programs that were built for a C library before 2.33.
extern "C" int __xstat(int version, const char* path, struct stat* status) noexcept {
  path = with_device_node(path);
  auto* next = next_xstat.found();
  return next != nullptr ? next(version, path, status) : fstatat(AT_FDCWD, path, status, 0);
}

char* realpath(const char* path, char* resolved) noexcept {
  const char* pci_address = pci_address_at(text_of(path));
  return pci_address != nullptr ? resolve_device(pci_address, resolved) : resolve(path, resolved);
}
