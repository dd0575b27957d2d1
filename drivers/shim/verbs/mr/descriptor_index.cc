#include <dirent.h>
#include <fcntl.h>
#include <search.h>

#include "drivers/os/bare/fd.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/verbs/mr/backing_file.h"

namespace braid::shim {
namespace {

constexpr int kNone = -1;

/// Calls `visit` with each descriptor of a regular file, and its FileId. Returns the number of
/// descriptors of any kind, or nullopt if it cannot list them.
template <class Visit>
std::optional<size_t> scan_descriptors(Visit visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir("/proc/self/fd"), closedir);
  if (listing == nullptr) return std::nullopt;
  size_t count = 0;
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] == '.') continue;
    const auto fd = static_cast<int>(strtol(entry->d_name, nullptr, 10));
    if (const std::optional<FileId> file = FileId::of(fd)) visit(fd, *file);
    ++count;
  }
  return count;
}

/// Where each file was last seen. The program may close or reuse any descriptor at any time, so an
/// entry is believed only after an fstat.
class DescriptorIndex {
 public:
  int find(FileId file) {
    if (entries_ > most_entries_) clear();
    const Entry* known = entry_for(file);
    if (known != nullptr && FileId::of(known->fd) == file) return known->fd;

    int fd = guess(file);
    const bool known_absent = known != nullptr && known->fd == kNone;
    if (fd == kNone && !known_absent) {
      if (scans_to_skip_ > 0) {
        --scans_to_skip_;
        return kNone;
      }
      const std::optional<size_t> scanned = add_all();
      if (!scanned) return kNone;
      known = entry_for(file);
      if (known != nullptr && FileId::of(known->fd) == file) fd = known->fd;
      if (fd == kNone) scans_to_skip_ = *scanned / kDescriptorsPerSearch;
    }
    remember(file, fd);
    if (fd != kNone) last_found_ = fd;
    return fd;
  }

  bool find_other(int fd) {
    const std::optional<FileId> wanted = FileId::of(fd);
    bool found = false;
    scan_descriptors([&](int other, FileId file) {
      if (other == fd || file != wanted) return;
      remember(file, other);
      found = true;
    });
    return found;
  }

 private:
  struct Entry {
    FileId file;
    int fd;  // kNone if a scan found no descriptor for the file.
  };

  static constexpr int kGuesses = 8;  // In each of two places.
  // Many programs close each file once it is mapped. So after a scan that finds nothing, scans are
  // skipped until searches have cost this many descriptors each on average.
  static constexpr size_t kDescriptorsPerSearch = 64;
  static constexpr size_t kSpareEntries = 4096;

  static int compare(const void* left, const void* right) {
    const auto order =
        static_cast<const Entry*>(left)->file <=> static_cast<const Entry*>(right)->file;
    return order < 0 ? -1 : order > 0 ? 1 : 0;
  }

  // Linux gives out the lowest free number. So a file that was opened a moment ago is most likely
  // just below the number that is free now, or else at or just above the last one that was found.
  int guess(FileId file) const {
    const int lowest_free = Fd(open("/", O_PATH | O_CLOEXEC)).get();
    for (int step = 0; step < kGuesses; ++step) {
      for (const int fd : {lowest_free - 1 - step, last_found_ + step}) {
        if (FileId::of(fd) == file) return fd;
      }
    }
    return kNone;
  }

  // Of several descriptors for one file, the index keeps the first that it meets.
  // Returns how many descriptors there are.
  std::optional<size_t> add_all() {
    size_t files = 0;
    const std::optional<size_t> scanned = scan_descriptors([&](int fd, FileId file) {
      const Entry* known = entry_for(file);
      if (known == nullptr || (known->fd != fd && FileId::of(known->fd) != file))
        remember(file, fd);
      ++files;
    });
    most_entries_ = 2 * files + kSpareEntries;
    return scanned;
  }

  Entry* entry_for(FileId file) const {
    const Entry wanted{file};
    void* const node = tfind(&wanted, &tree_, compare);
    return node != nullptr ? *static_cast<Entry**>(node) : nullptr;
  }

  // Without memory for the entry, the file is searched for again next time.
  void remember(FileId file, int fd) {
    if (Entry* known = entry_for(file)) {
      known->fd = fd;
    } else if (auto* added = static_cast<Entry*>(std::malloc(sizeof(Entry)))) {
      *added = {file, fd};
      if (tsearch(added, &tree_, compare) == nullptr) std::free(added);
      ++entries_;
    }
  }

  void clear() {
    tdestroy(std::exchange(tree_, nullptr), std::free);
    entries_ = 0;
  }

  void* tree_ = nullptr;  // Of Entry, for tsearch.
  size_t entries_ = 0;
  // Entries outlive their files, so the tree is emptied at this size. It is over twice the number
  // of open files, so the scan that fills the tree again is repaid by as many lookups.
  size_t most_entries_ = kSpareEntries;
  size_t scans_to_skip_ = 0;
  int last_found_ = 0;
};

pthread_mutex_t index_mutex = PTHREAD_MUTEX_INITIALIZER;
constinit DescriptorIndex descriptor_index;

[[gnu::constructor]] void guard_forks() { lock_across_forks<index_mutex>(); }

}  // namespace

int find_descriptor(FileId file) {
  const Lock lock(index_mutex);
  return descriptor_index.find(file);
}

bool has_other_descriptor(int fd) {
  const Lock lock(index_mutex);
  return descriptor_index.find_other(fd);
}

}  // namespace braid::shim
