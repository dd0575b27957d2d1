#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "drivers/os/bare/mapping.h"

namespace braid {

/// Part of a program's memory that the daemon has mapped too.
struct MemoryView {
  uint8_t* at(uint64_t address) const { return data + (address - first_address); }

  /// Asked after an access: whether the access may have missed the program's memory.
  bool is_broken() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return broken.load(std::memory_order_relaxed);
  }

  uint64_t first_address;
  uint8_t* data;
  size_t bytes = 0;  // Of the whole pages at `data`.
  std::atomic<bool> broken = false;
};

/// Owns the mapping behind a MemoryView. The program may truncate the file at any moment. An access
/// that finds a page missing then goes on in scratch memory, and the view stays broken.
///
/// populate() and the destructor take time in proportion to the size; see PageWork.
class MappedFile {
 public:
  /// A MappedFile has one mapping of the file and, after a truncation, one of scratch memory.
  static constexpr uint64_t kMostMappings = 2;

  /// The program has `length` bytes at `address`, which begin at `offset` in the file. Null unless
  /// that is a file in memory which already has so many pages, for any other could stall a worker.
  static std::unique_ptr<MappedFile> map(int fd, uint64_t offset, uint64_t address, uint64_t length,
                                         bool writable);

  ~MappedFile();

  const MemoryView& view() const { return view_; }

  /// Fills in the page tables, so that no worker takes a fault. Workers may use the view meanwhile.
  void populate() const;

  /// How much memory the destructor may have to go through. If the program has let go of the file
  /// by then, that is the whole file, however little of it is mapped.
  uint64_t bytes_freed_at_most() const { return std::max(pages_.size(), file_.allocated_bytes); }

  /// For the handler of SIGBUS. False when the fault is not in this mapping, or cannot be absorbed.
  bool absorb_fault_at(const uint8_t* address);

 private:
  /// The file as it was when it was mapped.
  struct FileFacts {
    uint64_t page_bytes;
    uint64_t allocated_bytes;
    bool writable;
  };

  MappedFile(Mapping pages, uint64_t address_of_first_page, FileFacts file);

  Mapping pages_;
  MemoryView view_;
  const FileFacts file_;
};

}  // namespace braid
