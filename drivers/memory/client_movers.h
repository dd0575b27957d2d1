#pragma once

#include "drivers/memory/mapped_mover.h"
#include "drivers/memory/syscall_mover.h"
#include "transport/copy/mr_table.h"

namespace braid {

/// One worker's movers for one client.
struct ClientMovers {
  Mover& mover_for(const Mr& mr) {
    if (mr.view != nullptr) return mapped;
    return syscalls;
  }

  MappedMover mapped;
  SyscallMover syscalls;
};

}  // namespace braid
