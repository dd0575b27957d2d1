// The verbs, for programs that measure. What fails throws.
#pragma once

#include <braid/verbs.h>

#include <functional>
#include <memory>
#include <string>

#include "drivers/os/error.h"
#include "perf/sweep/link.h"

namespace braid::sweep {

inline constexpr int kAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

template <class T>
Owned<T> owned(T* object, int (*destroy)(T*), const char* call) {
  if (object == nullptr) throw_errno(call);
  return {object, destroy};
}

/// For the verbs that return an errno.
void require_success(int error, const char* call);

using Allocation = std::unique_ptr<uint8_t, std::function<void(uint8_t*)>>;

/// An open device.
struct Adapter {
  /// The first, if `name` is empty.
  explicit Adapter(const std::string& name);

  Json describe() const;
  Allocation allocate(size_t bytes, bool shared) const;

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  ibv_gid gid{};
  ibv_mtu mtu = IBV_MTU_256;
};

std::string text_of(const ibv_gid& gid);

/// From RESET to INIT, and from there to RTS.
void initialise(ibv_qp* qp);
void connect(ibv_qp* qp, const ibv_gid& peer, uint32_t peer_qp, ibv_mtu mtu);

}  // namespace braid::sweep
