#include "drivers/memory/mapped_file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <mutex>

namespace braid {
namespace {

constexpr uint64_t kStatBlockBytes = 512;

// Other clients wait meanwhile. The rest of a larger region costs a minor fault at its first use.
constexpr size_t kMostBytesPopulated = size_t{1} << 30;

// The handler may take this lock: the signal comes from a copy, and no copy is made under it.
std::mutex files_mutex;
std::map<const uint8_t*, MappedFile*, std::greater<>> files;
struct sigaction earlier_handler;

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code > 0) {  // From an access, not from kill.
    const auto* address = static_cast<const uint8_t*>(info->si_addr);
    const std::lock_guard lock(files_mutex);
    const auto nearest = files.lower_bound(address);
    if (nearest != files.end() && nearest->second->absorb_fault_at(address)) return;
  }
  sigaction(signal, &earlier_handler, nullptr);
  raise(signal);
}

void handle_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_handler);
}

/// Zero for a file that is not in memory.
uint64_t page_bytes_of(int fd) {
  struct statfs filesystem{};
  if (fstatfs(fd, &filesystem) != 0) return 0;
  const bool in_memory = filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == HUGETLBFS_MAGIC;
  return in_memory ? filesystem.f_bsize : 0;
}

bool has_pages_for(int fd, uint64_t offset, uint64_t length) {
  struct stat file{};
  if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode)) return false;
  const auto size = static_cast<uint64_t>(file.st_size);
  return length <= size && offset <= size - length && length <= file.st_blocks * kStatBlockBytes;
}

}  // namespace

std::unique_ptr<MappedFile> MappedFile::map(int fd, uint64_t offset, uint64_t address,
                                            uint64_t length, bool writable) {
  const uint64_t page = page_bytes_of(fd);
  if (page == 0 || length == 0 || !has_pages_for(fd, offset, length)) return nullptr;
  const uint64_t in_page = offset % page;
  // A word that is aligned in the program must be aligned here, or its store could tear.
  if (address % page != in_page) return nullptr;
  Mapping pages(fd, (in_page + length + page - 1) / page * page, offset - in_page, writable);
  if (!pages) return nullptr;
  madvise(pages.data(), pages.size(), MADV_DONTDUMP);
  madvise(pages.data(), std::min(pages.size(), kMostBytesPopulated),
          writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  return std::make_unique<MappedFile>(std::move(pages), address - in_page);
}

MappedFile::MappedFile(Mapping pages, uint64_t address_of_first_page)
    : pages_(std::move(pages)), view_{address_of_first_page, pages_.data(), pages_.size()} {
  static std::once_flag once;
  std::call_once(once, handle_bus_errors);
  const std::lock_guard lock(files_mutex);
  files[pages_.data()] = this;
}

MappedFile::~MappedFile() {
  const std::lock_guard lock(files_mutex);
  files.erase(pages_.data());
}

// Broken first, so that no other worker can take a copy to the scratch pages for a success.
bool MappedFile::absorb_fault_at(const uint8_t* address) {
  if (address >= pages_.data() + pages_.size()) return false;
  view_.broken = true;
  return mmap(pages_.data(), pages_.size(), PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

}  // namespace braid
