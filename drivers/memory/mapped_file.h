#pragma once

#include <cstdint>
#include <memory>

#include "drivers/os/mapping.h"
#include "transport/message/copy.h"

namespace braid {

/// Part of a program's shared memory, mapped here too. The program may truncate the file at any
/// moment: the access that finds a page missing then goes on in scratch memory, and the view is
/// broken for good.
class MappedFile {
 public:
  /// The program has `length` bytes at `address`, which begin at `offset` in the file. Null unless
  /// that is a file in memory which already has so many pages, for any other could stall a worker.
  static std::unique_ptr<MappedFile> map(int fd, uint64_t offset, uint64_t address, uint64_t length,
                                         bool writable);

  MappedFile(Mapping pages, uint64_t address_of_first_page);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const MemoryView& view() const { return view_; }

  /// For the handler of SIGBUS. False when the fault is not in this mapping, or cannot be absorbed.
  bool absorb_fault_at(const uint8_t* address);

 private:
  Mapping pages_;
  MemoryView view_;
};

}  // namespace braid
