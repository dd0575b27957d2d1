// Address handles.

#include <netinet/ip.h>

#include "drivers/shim/verbs/context.h"
#include "transport/base/ip_address.h"

namespace braid::shim {
namespace {

ibv_gid gid_of(in_addr address) {
  return std::bit_cast<ibv_gid>(IpAddress::from_v4(std::bit_cast<IpAddress::V4>(address)));
}

// The GRH of a packet that came by IPv4 ends with the packet's IPv4 header.
ibv_grh from_ipv4(const ibv_grh& grh) {
  const auto header = load<ip>(reinterpret_cast<const uint8_t*>(&grh + 1) - sizeof(ip));
  return {.version_tclass_flow = htonl(header.ip_tos << 20),
          .hop_limit = header.ip_ttl,
          .sgid = gid_of(header.ip_src),
          .dgid = gid_of(header.ip_dst)};
}

}  // namespace
}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  if (attr->port_num != 1) return null_with(refuse_port(attr->port_num));
  Owned<ibv_ah> ah = make<ibv_ah>();
  if (ah == nullptr) return null_with(ENOMEM);
  const auto created =
      Context::of(pd->context).daemon.call(channel::CreateAddress{pd->handle, *attr});
  if (created.error != 0) return null_with(created.error);
  Context::of(pd->context).explain_refused_class(*attr);
  *ah = {pd->context, pd, created.reply.handle};
  return ah.release();
}

int ibv_destroy_ah(ibv_ah* ah) {
  const int error = Context::of(ah->context).daemon.destroy<channel::DestroyAddress>(ah->handle);
  if (error == 0) Dispose()(ah);
  return error;
}

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  if (port_num != 1) return minus_one_with(refuse_port(port_num));
  if ((wc->wc_flags & IBV_WC_GRH) == 0 || grh == nullptr) {
    return minus_one_with(refuse(
        EINVAL,
        "a sender's address is in its GRH; give a UD receive's completion and first 40 bytes"));
  }
  const auto own = std::bit_cast<IpAddress>(Context::of(context).device().info.gid.raw);
  const auto received = load<ibv_grh>(reinterpret_cast<const uint8_t*>(grh));
  const ibv_grh header = own.is_v4() ? from_ipv4(received) : received;
  if (std::bit_cast<IpAddress>(header.dgid) != own) {
    return minus_one_with(refuse(
        ENOENT,
        "the GRH is not addressed to this device; give the first 40 bytes of its UD receive"));
  }
  *ah_attr = {
      .grh = {.dgid = header.sgid,
              .hop_limit = header.hop_limit,
              .traffic_class = static_cast<uint8_t>(ntohl(header.version_tclass_flow) >> 20)},
      .is_global = 1,
      .port_num = port_num};
  return 0;
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
  ibv_ah_attr attributes{};
  if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attributes) != 0) return nullptr;
  return ibv_create_ah(pd, &attributes);
}
