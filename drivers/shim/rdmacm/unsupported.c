/* Multicast, ECE and rsockets are not offered. No argument is read, so none is declared. */

#include <poll.h>
#include <sys/select.h>

void braid_refuse_verb(const char* verb);

#define FAILS(name)           \
  long name(void) {           \
    braid_refuse_verb(#name); \
    return -1;                \
  }

FAILS(rdma_get_remote_ece)
FAILS(rdma_join_multicast)
FAILS(rdma_join_multicast_ex)
FAILS(rdma_leave_multicast)
FAILS(rdma_query_addrinfo)
FAILS(rdma_resolve_addrinfo)
FAILS(rdma_set_local_ece)
FAILS(rdma_write_cm_event)

FAILS(raccept)
FAILS(rbind)
FAILS(rclose)
FAILS(rconnect)
FAILS(rfcntl)
FAILS(rgetpeername)
FAILS(rgetsockname)
FAILS(rgetsockopt)
FAILS(riomap)
FAILS(riounmap)
FAILS(riowrite)
FAILS(rlisten)
FAILS(rread)
FAILS(rreadv)
FAILS(rrecv)
FAILS(rrecvfrom)
FAILS(rrecvmsg)
FAILS(rsend)
FAILS(rsendmsg)
FAILS(rsendto)
FAILS(rsetsockopt)
FAILS(rshutdown)
FAILS(rsocket)
FAILS(rwrite)
FAILS(rwritev)

/* With no rsocket, every descriptor is the kernel's. */
int rpoll(struct pollfd* fds, nfds_t count, int timeout) { return poll(fds, count, timeout); }

int rselect(int count, fd_set* readable, fd_set* writable, fd_set* failed,
            struct timeval* timeout) {
  return select(count, readable, writable, failed, timeout);
}
