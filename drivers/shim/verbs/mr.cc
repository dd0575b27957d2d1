// PDs and MRs.

#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <cinttypes>
#include <cstdio>

#include "drivers/os/bare/sliced_advice.h"
#include "drivers/shim/verbs/context.h"
#include "drivers/shim/verbs/job_variables.h"
#include "drivers/shim/verbs/mr/backing_file.h"
#include "drivers/shim/verbs/orphan.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace braid::shim {
namespace {

// Faults the range in, and leaves its mappings as they are. Returns null, or what is wrong with the
// range and what to do about it.
//
// Nothing is pinned, but a page that is absent would delay a transfer, and one that is not ordinary
// memory (a GPU's, say) is better refused now than at the first transfer.
const char* fault_in(uint64_t address, uint64_t length, bool writable) {
  if (length == 0) return nullptr;
  const uint64_t in_page = address % getpagesize();
  void* const start = reinterpret_cast<void*>(address - in_page);
  const size_t bytes = in_page + length;
  const NoCancellation no_cancellation;
  if (length > ~address || msync(start, bytes, MS_ASYNC) != 0) {
    return "part of it is not mapped; check the address and the length";
  }
  const int error = populate_in_slices(start, bytes, writable);
  // Before Linux 5.14 there is no such advice, so only the check above can be made.
  if (error == 0 || madvise(nullptr, 0, MADV_POPULATE_READ) != 0) return nullptr;
  if (error == ENOMEM) {
    return "there is too little memory for its pages; register less, or raise the job's limit";
  }
  if (error != EINVAL) {
    return "part of it is beyond the end of its file, or has no page to be had; enlarge the file, "
           "or make room in its file system or in the pool of hugepages";
  }
  if (writable && populate_in_slices(start, bytes, false) == 0) {
    return "part of it is read-only; make it writable, or leave out IBV_ACCESS_LOCAL_WRITE";
  }
  return "part of it is PROT_NONE, or is the memory of a device such as a GPU; register host "
         "memory that the program can read, or CUDA memory under `braid run --gpu-memory`";
}

/// Null, or what is wrong with these arguments of ibv_rereg_mr.
const char* check_change(const ibv_mr& mr, int flags, const ibv_pd* pd, const void* address,
                         size_t length, int access) {
  if (flags == 0 || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0) {
    return "ibv_rereg_mr's flags must be one or more of IBV_REREG_MR_CHANGE_TRANSLATION, _PD and "
           "_ACCESS";
  }
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && (address == nullptr || length == 0)) {
    return "IBV_REREG_MR_CHANGE_TRANSLATION needs an address and a length that are not zero";
  }
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0 && access != 0) {
    return "ibv_rereg_mr's access must be zero without IBV_REREG_MR_CHANGE_ACCESS";
  }
  if ((flags & IBV_REREG_MR_CHANGE_PD) != 0 && (pd == nullptr || pd->context != mr.context)) {
    return "IBV_REREG_MR_CHANGE_PD needs a protection domain of the region's own open device";
  }
  return nullptr;
}

/// Says why the request is refused, once for each cause, and returns `error`.
int refuse_mr(const channel::Register& request, int error, const char* why) {
  std::array<char, 256> line;
  snprintf(line.data(), line.size(), "cannot register a range of %" PRIu64 " bytes: %s",
           request.length, why);
  explain_once(line.data());
  return error;
}

struct Mr {
  static Mr& of(ibv_mr* mr) { return *reinterpret_cast<Mr*>(mr); }

  ibv_mr verbs;
  channel::Register registered;
  GpuMemory::Range on_gpu;
};

/// Makes the range ready for the copiers. Returns an errno, having said why.
int prepare_range(GpuMemory& gpu_memory, const channel::Register& request, bool writable,
                  GpuMemory::Range& on_gpu) {
  if (const GpuDriver* driver = GpuMemory::driver_for(request.address)) {
    return gpu_memory.add(*driver, request.address, request.length, writable, on_gpu);
  }
  if (const char* why = fault_in(request.address, request.length, writable)) {
    return refuse_mr(request, EFAULT, why);
  }
  gpu_memory.note_host_memory(request.address, request.length);
  return 0;
}

/// Returns an errno. A failure changes nothing.
int register_as(Mr& mr, ibv_pd* pd, channel::Register request) {
  if ((request.access & IBV_ACCESS_ON_DEMAND) != 0) {
    return refuse_mr(request, EOPNOTSUPP,
                     "the device has no on-demand paging; leave out IBV_ACCESS_ON_DEMAND");
  }
  const bool writable = (request.access & IBV_ACCESS_LOCAL_WRITE) != 0;
  GpuMemory& gpu_memory = Context::of(pd->context).gpu_memory;
  GpuMemory::Range on_gpu;
  if (const int error = prepare_range(gpu_memory, request, writable, on_gpu)) return error;
  const bool on_host = on_gpu.registration == 0;
  const BackingFile file =
      on_host ? BackingFile::of(request.address, request.length, writable) : BackingFile{};
  request.file_offset = file.offset;
  request.file_device = file.device;
  request.file_inode = file.inode;
  request.needs_mapping = on_host && needs_whole_words(request.access);
  request.pd = pd->handle;
  request.replaces = mr.verbs.handle;
  const auto answer = Context::of(pd->context).daemon.call(request, file.fd);
  if (answer.error == ENOTSUP && request.needs_mapping != 0) {
    complain(
        "NCCL's LL protocol is safe only in buffers that braidd maps, and it cannot map this one; "
        "unset %s, and set NCCL_PROTO=Simple",
        channel::kNcclLlVariable);
  }
  gpu_memory.remove(answer.error == 0 ? mr.on_gpu : on_gpu);
  if (answer.error != 0) return answer.error;
  const uint32_t key = answer.reply.handle;
  mr = {{pd->context, pd, reinterpret_cast<void*>(request.address), request.length, key, key, key},
        request,
        on_gpu};
  return 0;
}

}  // namespace
}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  Owned<ibv_pd> pd = make<ibv_pd>();
  if (pd == nullptr) return null_with(ENOMEM);
  const auto created = Context::of(context).daemon.call(channel::CreatePd{});
  if (created.error != 0) return null_with(created.error);
  *pd = {context, created.reply.handle};
  return pd.release();
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const int error = Context::of(pd->context).daemon.destroy<channel::DestroyPd>(pd->handle);
  if (error == 0) Dispose()(pd);
  return error;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  Owned<Mr> mr = make<Mr>();
  if (mr == nullptr) return null_with(ENOMEM);
  const auto address = reinterpret_cast<uint64_t>(addr);
  const int error =
      register_as(*mr, pd, {.address = address, .length = length, .iova = iova, .access = access});
  return error == 0 ? &mr.release()->verbs : null_with(error);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uint64_t>(addr), access);
}

// NCCL and UCX pass a descriptor of -1 to learn whether the call is offered, and expect silence.
// NCCL's length is zero and UCX's is not, so only UCX hears that it is, and NCCL keeps to host
// buffers. The copiers reach the memory by its CUDA pointer, which both give as the IOVA.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t /*offset*/, size_t length, uint64_t iova, int fd,
                          int access) {
  const bool allowed = channel::allows_gpu_memory();
  if (fd < 0) return null_with(allowed && length != 0 ? EBADF : EOPNOTSUPP);
  if (!allowed) {
    return null_with(refuse(EOPNOTSUPP,
                            "the device takes a dma-buf only of CUDA memory, under `braid run "
                            "--gpu-memory`; otherwise give host memory to ibv_reg_mr"));
  }
  if (fcntl(fd, F_GETFD) < 0) return null_with(EBADF);
  if (GpuMemory::driver_for(iova) == nullptr) {
    return null_with(refuse(EINVAL,
                            "the device takes a dma-buf only with its CUDA pointer as the IOVA; "
                            "pass that, or give the pointer to ibv_reg_mr"));
  }
  return ibv_reg_mr_iova2(pd, reinterpret_cast<void*>(iova), length, iova, access);
}

// The keys stay the same, and a failure leaves the MR as it was.
int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  static_assert(IBV_REREG_MR_ERR_INPUT == -1);
  if (const char* why = check_change(*mr, flags, pd, addr, length, access)) {
    explain_once(why);
    return minus_one_with(EINVAL);
  }
  Mr& own = Mr::of(mr);
  channel::Register request = own.registered;
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
    request.address = request.iova = reinterpret_cast<uint64_t>(addr);
    request.length = length;
  }
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) request.access = access;
  if ((flags & IBV_REREG_MR_CHANGE_PD) == 0) pd = mr->pd;
  return status(register_as(own, pd, request));
}

int ibv_dereg_mr(ibv_mr* mr) {
  Context& context = Context::of(mr->context);
  if (const int error = context.daemon.destroy<channel::Deregister>(mr->handle)) return error;
  finds_daemon_gone(context);  // The copiers must then halt, since the daemon could not drain them.
  context.gpu_memory.remove(Mr::of(mr).on_gpu);
  Dispose()(&Mr::of(mr));
  return 0;
}

// The copier goes through the program's page tables, so copy-on-write cannot mislead it.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
extern "C" int ibv_dontfork_range(void* /*base*/, size_t /*size*/) { return 0; }
extern "C" int ibv_dofork_range(void* /*base*/, size_t /*size*/) { return 0; }
