// Address handles.

#include "drivers/shim/verbs/context.h"
#include "transport/wire/ip.h"

namespace braid::shim {
namespace {

// The GRH of a packet that came by IPv4 ends with its IPv4 header.
net::IpPacket headers_in(const ibv_grh& grh, bool v4) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&grh);
  if (v4) {
    const auto header = load<net::Ipv4Header>(bytes + sizeof grh - sizeof(net::Ipv4Header));
    return {IpAddress::from_v4(header.source), IpAddress::from_v4(header.destination),
            header.protocol, header.traffic_class, header.hop_limit};
  }
  const auto header = load<net::Ipv6Header>(bytes);
  return {{header.source},
          {header.destination},
          header.protocol,
          static_cast<uint8_t>(header.version_class_and_label >> 20),
          header.hop_limit};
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
  return result(error);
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
  const net::IpPacket packet = headers_in(*grh, own.is_v4());
  if (packet.destination != own) {
    return minus_one_with(refuse(
        ENOENT,
        "the GRH is not addressed to this device; give the first 40 bytes of its UD receive"));
  }
  *ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(packet.source),
                      .hop_limit = packet.hop_limit,
                      .traffic_class = packet.traffic_class},
              .is_global = 1,
              .port_num = port_num};
  return 0;
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
  ibv_ah_attr attributes{};
  if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attributes) != 0) return nullptr;
  return ibv_create_ah(pd, &attributes);
}
