/* Multicast, ECE and rsockets are not offered. No argument is read, so none is declared. */

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/select.h>

/* Each explains itself once, since programs probe for these and go on without them. */
static long fail(atomic_flag* explained, const char* name, const char* advice) {
  if (!atomic_flag_test_and_set(explained)) {
    fprintf(stderr, "braid: %s is not offered; %s\n", name, advice);
  }
  errno = EOPNOTSUPP;
  return -1;
}

#define FAILS(name, advice)                          \
  long name(void) {                                  \
    static atomic_flag explained = ATOMIC_FLAG_INIT; \
    return fail(&explained, #name, advice);          \
  }

static const char kWithoutEce[] = "connect without ECE";
static const char kWithoutMulticast[] = "send to each peer's UD QP in place of a multicast group";
static const char kWithoutResolving[] = "use rdma_getaddrinfo";
static const char kWithoutOwnEvents[] = "wake the thread through a descriptor of the program's own";
static const char kWithoutRsockets[] = "use the kernel's sockets or rdma_cm in place of rsockets";

FAILS(rdma_get_remote_ece, kWithoutEce)
FAILS(rdma_join_multicast, kWithoutMulticast)
FAILS(rdma_join_multicast_ex, kWithoutMulticast)
FAILS(rdma_leave_multicast, kWithoutMulticast)
FAILS(rdma_query_addrinfo, kWithoutResolving)
FAILS(rdma_resolve_addrinfo, kWithoutResolving)
FAILS(rdma_set_local_ece, kWithoutEce)
FAILS(rdma_write_cm_event, kWithoutOwnEvents)

FAILS(raccept, kWithoutRsockets)
FAILS(rbind, kWithoutRsockets)
FAILS(rclose, kWithoutRsockets)
FAILS(rconnect, kWithoutRsockets)
FAILS(rfcntl, kWithoutRsockets)
FAILS(rgetpeername, kWithoutRsockets)
FAILS(rgetsockname, kWithoutRsockets)
FAILS(rgetsockopt, kWithoutRsockets)
FAILS(riomap, kWithoutRsockets)
FAILS(riounmap, kWithoutRsockets)
FAILS(riowrite, kWithoutRsockets)
FAILS(rlisten, kWithoutRsockets)
FAILS(rread, kWithoutRsockets)
FAILS(rreadv, kWithoutRsockets)
FAILS(rrecv, kWithoutRsockets)
FAILS(rrecvfrom, kWithoutRsockets)
FAILS(rrecvmsg, kWithoutRsockets)
FAILS(rsend, kWithoutRsockets)
FAILS(rsendmsg, kWithoutRsockets)
FAILS(rsendto, kWithoutRsockets)
FAILS(rsetsockopt, kWithoutRsockets)
FAILS(rshutdown, kWithoutRsockets)
FAILS(rsocket, kWithoutRsockets)
FAILS(rwrite, kWithoutRsockets)
FAILS(rwritev, kWithoutRsockets)

/* With no rsocket, every descriptor is the kernel's. */
int rpoll(struct pollfd* fds, nfds_t count, int timeout) { return poll(fds, count, timeout); }

int rselect(int count, fd_set* readable, fd_set* writable, fd_set* failed,
            struct timeval* timeout) {
  return select(count, readable, writable, failed, timeout);
}
