// Preloaded into a daemon on the vhost wire. Its pools are sized never to run out, so this leaves
// them little more than their two rings and a burst.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

typedef void* CreatePool(const char* name, unsigned count, unsigned cache, uint16_t private_bytes,
                         uint16_t room, int node);

__attribute__((visibility("default"))) CreatePool rte_pktmbuf_pool_create;

void* rte_pktmbuf_pool_create(const char* name, unsigned count, unsigned cache,
                              uint16_t private_bytes, uint16_t room, int node) {
  CreatePool* real;
  *(void**)&real = dlsym(RTLD_NEXT, "rte_pktmbuf_pool_create");
  count = 2 * 256 + 64 + 48;
  cache = 0;
  return real(name, count, cache, private_bytes, room, node);
}
