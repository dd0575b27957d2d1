#include "drivers/shim/rdmacm/refusal.h"

namespace braid::shim::cm {

int refuse_without_daemon() {
  return refuse(
      ENODEV,
      "braidd has stopped, and its rdma_cm ids with it; once it is back, make a new event channel");
}

int refuse_without_device(const char* call) {
  return refuse(EINVAL,
                "%s: the id has no device yet; resolve an address, or bind it to a device's", call);
}

int refuse_inherited() {
  return refuse(EBADF,
                "an rdma_cm channel cannot be used in the child of a fork, nor can its ids; make "
                "new ones there");
}

}  // namespace braid::shim::cm
