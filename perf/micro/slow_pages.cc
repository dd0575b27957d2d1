// A client that stalls its copier: on many QPs, it writes from one node of a lab into pages on
// another that each take that long to come. It prints a line for each page that is asked for.
//
// Usage: slow_pages FROM_SOCKET TO_SOCKET MILLISECONDS
//
// Only root may handle the kernel's own page faults.

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <iostream>
#include <thread>

#include "drivers/os/system.h"
#include "perf/micro/node.h"

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 4) throw UsageError("usage: slow_pages FROM_SOCKET TO_SOCKET MILLISECONDS");
  constexpr uint32_t kBytes = 4 << 20;
  constexpr int kQps = 256;
  micro::Node from(argv[1], kBytes, false, kQps);
  micro::Node to(argv[2], kBytes, false, 1);
  for (int qp = 0; qp < kQps; ++qp) from.connect_to(to, 1);

  const Fd faults(checked(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC)), "userfaultfd"));
  uffdio_api api{.api = UFFD_API};
  uffdio_register range{{to.piece(0, kBytes).addr, kBytes}, UFFDIO_REGISTER_MODE_MISSING};
  checked(ioctl(faults.get(), UFFDIO_API, &api), "UFFDIO_API");
  checked(ioctl(faults.get(), UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
  checked(madvise(to.memory.get(), kBytes, MADV_DONTNEED), "madvise");

  for (int qp = 0; qp < kQps; ++qp) {
    from.post(qp, IBV_WR_RDMA_WRITE, from.piece(0, kBytes), to.piece(0, kBytes));
  }
  for (uffd_msg fault{}; read(faults.get(), &fault, sizeof fault) > 0;) {
    std::cout << "fault\n" << std::flush;
    std::this_thread::sleep_for(std::stoi(argv[3]) * 1ms);
    uffdio_zeropage zeros{{fault.arg.pagefault.address, static_cast<uint64_t>(getpagesize())}};
    checked(ioctl(faults.get(), UFFDIO_ZEROPAGE, &zeros), "UFFDIO_ZEROPAGE");
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "slow_pages: " << error.what() << '\n';
  return 1;
}
