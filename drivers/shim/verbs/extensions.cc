// The calls behind <braid/verbs.h>.

#include <fcntl.h>
#include <sys/mman.h>

#include "drivers/shim/verbs/mr/backing_file.h"
#include "drivers/shim/verbs/mr/memory_map.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

template <class Request>
int fetch(ibv_context* context, const Request& request, void* out, size_t size) {
  const auto fetched = Context::of(context).daemon.call(request);
  if (fetched.error == 0) copy_sized(out, size, fetched.reply);
  return result(fetched.error);
}

int query_plane(ibv_context* context, uint32_t plane, braid_plane_info* info, size_t size) {
  return fetch(context, channel::QueryPlane{plane}, info, size);
}

int set_qp_options(ibv_qp* qp, const braid_qp_options* options, size_t size) {
  channel::SetQpOptions request{qp->handle};
  std::memcpy(&request.options, options, std::min(size, sizeof request.options));
  return result(Context::of(qp->context).daemon.call(request).error);
}

int query_qp(ibv_qp* qp, braid_qp_info* info, size_t size) {
  return fetch(qp->context, channel::QueryQpTelemetry{qp->handle}, info, size);
}

int query_flow(ibv_qp* qp, uint32_t flow, braid_flow_info* info, size_t size) {
  return fetch(qp->context, channel::QueryFlow{qp->handle, flow}, info, size);
}

int post_recv_fenced(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
  return Qp::of(qp).post_receives(request, bad, channel::ReceiveWqe::kCompletionFenced);
}

int set_qp_faults(ibv_qp* qp, const braid_qp_faults* faults, size_t size) {
  channel::SetQpFaults request{qp->handle};
  std::memcpy(&request.faults, faults, std::min(size, sizeof request.faults));
  return result(Context::of(qp->context).daemon.call(request).error);
}

int query_qp_faults(ibv_qp* qp, braid_fault_counts* counts, size_t size) {
  return fetch(qp->context, channel::QueryQpFaults{qp->handle}, counts, size);
}

// The descriptor stays open, so that registration and free_shared can find the file.
void* alloc_shared(size_t bytes) {
  Fd file(memfd_create("braid-shared", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const auto no_room = [bytes] {
    return null_with(refuse(errno,
                            "braid_alloc_shared cannot map %zu bytes: %s; ask for a size above 0, "
                            "within `ulimit -v` and `ulimit -f`",
                            bytes, strerror(errno)));
  };
  if (!file) return null_with(refuse_for_descriptors(errno));
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) return no_room();
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return no_room();
  madvise(memory, bytes, MADV_HUGEPAGE);
  file.release();
  return memory;
}

int free_shared(void* memory, size_t bytes) {
  const auto address = reinterpret_cast<uint64_t>(memory);
  madvise(memory, 1, MADV_POPULATE_READ);
  const BackingFile file = BackingFile::of(address, bytes, false);
  const bool ours = file.fd >= 0 && !file.opened && file.offset == 0 &&
                    fcntl(file.fd, F_GET_SEALS) == F_SEAL_SHRINK;
  if (!ours) {
    return refuse(EINVAL, "braid_free_shared takes the address and size of a braid_alloc_shared");
  }
  close(file.fd);
  return munmap(memory, bytes) == 0 ? 0 : errno;
}

int reduce_key(ibv_mr* mr, uint32_t op, uint32_t type, uint32_t* rkey) {
  const auto address = reinterpret_cast<uint64_t>(mr->addr);
  if (Context::of(mr->context).gpu_memory.allocations().first_in(address, address + 1)) {
    return refuse(EOPNOTSUPP, "GPU memory can have no reduce key; reduce into host memory");
  }
  const bool is_shared = find_shared_area(address, 1).has_value();
  return fetch(mr->context, channel::AddReduceKey{mr->handle, op, type, is_shared}, rkey,
               sizeof *rkey);
}

braid_ops operations{sizeof operations, query_plane,      set_qp_options, query_qp,
                     query_flow,        post_recv_fenced, set_qp_faults,  query_qp_faults,
                     alloc_shared,      free_shared,      reduce_key};

}  // namespace

void install_extensions(verbs_context& verbs) {
  verbs.priv = reinterpret_cast<verbs_ex_private*>(&operations);
}

}  // namespace braid::shim
