// rdma_getaddrinfo, on the C library's resolver.

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"

namespace braid::shim {
namespace {

struct Answer {
  void set(bool is_source, const sockaddr* from, socklen_t size) {
    if (from == nullptr || size == 0) return;
    size = std::min<socklen_t>(size, sizeof(sockaddr_storage));
    void* copy = std::memcpy(is_source ? &source : &destination, from, size);
    (is_source ? info.ai_src_addr : info.ai_dst_addr) = static_cast<sockaddr*>(copy);
    (is_source ? info.ai_src_len : info.ai_dst_len) = size;
  }

  rdma_addrinfo info{};
  sockaddr_storage source{};
  sockaddr_storage destination{};
};

}  // namespace
}  // namespace braid::shim

using namespace braid::shim;

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  if (node == nullptr && service == nullptr && hints == nullptr) {
    return status(refuse(EINVAL, "rdma_getaddrinfo: give it a node, a service or hints"));
  }
  const rdma_addrinfo asked = hints != nullptr ? *hints : rdma_addrinfo{};
  Owned<Answer> answer = make<Answer>();
  if (answer == nullptr) return minus_one_with(ENOMEM);

  rdma_addrinfo& info = answer->info;
  const bool datagram = asked.ai_qp_type == IBV_QPT_UD || asked.ai_port_space == RDMA_PS_UDP ||
                        asked.ai_port_space == RDMA_PS_IPOIB;
  info = {asked.ai_flags, asked.ai_family, asked.ai_qp_type, asked.ai_port_space};
  if (info.ai_qp_type == 0) info.ai_qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
  if (info.ai_port_space == 0) info.ai_port_space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
  answer->set(/*is_source=*/true, asked.ai_src_addr, asked.ai_src_len);
  answer->set(/*is_source=*/false, asked.ai_dst_addr, asked.ai_dst_len);

  if (node != nullptr || service != nullptr) {
    const bool passive = (asked.ai_flags & RAI_PASSIVE) != 0;
    const addrinfo wanted{
        .ai_flags = (passive ? AI_PASSIVE : 0) |
                    ((asked.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
        .ai_family = asked.ai_family,
        .ai_socktype = datagram ? SOCK_DGRAM : SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(node, service, &wanted, &found)) return error;
    info.ai_family = found->ai_family;
    answer->set(/*is_source=*/passive, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  *res = &answer.release()->info;
  return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) { std::free(res); }
