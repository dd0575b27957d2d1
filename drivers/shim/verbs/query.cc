// What the device says about itself. It has one port, one GID and one P_Key.

#include <fcntl.h>

#include <bit>
#include <climits>
#include <cstdio>

#include "drivers/shim/verbs/context.h"

#undef ibv_query_port

namespace braid::shim {
namespace {

// Locally administered, so that no program takes the device for some vendor's.
constexpr uint32_t kVendor = 0x02b4a1;
constexpr uint32_t kPart = 1;

constexpr __be16 kDefaultPkey = 0xffff;
constexpr uint8_t kLinkDown = 3;
constexpr uint8_t kLinkUp = 5;
constexpr int kSysfsRoceV2 = 1;

struct Code {
  uint8_t code;
  int value;
};

// Job scripts name the index that their usual NIC has its RoCEv2 address at, often 1 or 3, so every
// index that an address vector can hold gives the one GID. The table still has one entry: with
// more, NCCL would look in sysfs for their types.
bool is_gid(uint32_t port, int64_t index) { return port == 1 && index >= 0 && index <= UINT8_MAX; }

int refuse_gid() {
  return refuse(EINVAL, "the device has one GID; ask for port 1, index 0, and no flags");
}

// Programs multiply width by speed. This picks the greatest product that is not above `gbps`.
void describe_speed(int gbps, ibv_port_attr& port) {
  constexpr std::array<Code, 5> kLanes{{{2, 4}, {1, 1}, {4, 8}, {16, 2}, {8, 12}}};
  constexpr std::array<Code, 5> kLaneGbps{{{32, 25}, {64, 50}, {128, 100}, {4, 10}, {2, 5}}};
  port.active_width = port.active_speed = 1;  // One lane of 2.5 Gb/s.
  int best = 0;
  for (const Code& lanes : kLanes) {
    for (const Code& lane : kLaneGbps) {
      const int product = lanes.value * lane.value;
      if (product <= best || product > gbps) continue;
      best = product;
      port.active_width = lanes.code;
      port.active_speed = lane.code;
    }
  }
}

int query_port(ibv_context* verbs, uint8_t port_number, ibv_port_attr* out, size_t size) {
  if (port_number != 1) return refuse_port(port_number);
  Context& context = Context::of(verbs);
  const auto described = context.daemon.call(channel::DescribeDevice{context.index});
  if (described.error != 0) return result(described.error);

  const channel::DeviceInfo& info = described.reply;
  // An MTU of 8192 is never reported, because programs index tables by this value.
  const auto mtu = static_cast<ibv_mtu>(std::countr_zero(std::min(info.max_mtu, 4096U)) - 7);
  ibv_port_attr port{.state = info.link_up != 0 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                     .max_mtu = IBV_MTU_4096,
                     .active_mtu = mtu,
                     .gid_tbl_len = 1,
                     .port_cap_flags = IBV_PORT_IP_BASED_GIDS,
                     .max_msg_sz = channel::kMaxWqeBytes,
                     .pkey_tbl_len = 1,
                     .max_vl_num = 1,
                     .phys_state = info.link_up != 0 ? kLinkUp : kLinkDown,
                     .link_layer = IBV_LINK_LAYER_ETHERNET,
                     .flags = IBV_QPF_GRH_REQUIRED};
  describe_speed(static_cast<int>(info.gbps), port);
  copy_sized(out, size, port);
  return 0;
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* out, size_t size) {
  if (input != nullptr && input->comp_mask != 0) {
    return refuse(EINVAL, "ibv_query_device_ex has no options; set its input's comp_mask to 0");
  }
  ibv_device_attr_ex device{.phys_port_cnt_ex = 1};
  ibv_query_device(context, &device.orig_attr);
  device.device_cap_flags_ex = device.orig_attr.device_cap_flags;
  copy_sized(out, size, device);
  return 0;
}

}  // namespace

void install_queries(verbs_context& verbs) {
  verbs.query_port = query_port;
  verbs.query_device_ex = query_device_ex;
  verbs.context.ops._compat_query_device = ibv_query_device;
  verbs.context.ops._compat_query_port = ibv_query_port;
}

}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const uint64_t guid = Context::of(context).device().info.guid;
  *device_attr = {.node_guid = guid,
                  .sys_image_guid = guid,
                  .max_mr_size = UINT64_MAX,
                  .page_size_cap = ~uint64_t{0xfff},
                  .vendor_id = kVendor,
                  .vendor_part_id = kPart,
                  .max_qp = channel::kMaxQueues,
                  .max_qp_wr = channel::kMaxQueueDepth,
                  .device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
                  .max_sge = channel::kMaxWqeSges,
                  .max_sge_rd = channel::kMaxWqeSges,
                  .max_cq = channel::kMaxCqs,
                  .max_cqe = channel::kMaxCqDepth,
                  .max_mr = channel::kMaxMrs,
                  .max_pd = channel::kMaxPds,
                  .max_qp_rd_atom = channel::kMaxReads,
                  .max_res_rd_atom = channel::kMaxReads * channel::kMaxQueues,
                  .max_qp_init_rd_atom = channel::kMaxReads,
                  .atomic_cap = IBV_ATOMIC_HCA,
                  .max_ah = channel::kMaxAddresses,
                  .max_srq = channel::kMaxSrqs,
                  .max_srq_wr = channel::kMaxQueueDepth,
                  .max_srq_sge = channel::kMaxWqeSges,
                  .max_pkeys = 1,
                  .phys_port_cnt = 1};
  snprintf(device_attr->fw_ver, sizeof device_attr->fw_ver, BRAID_VERSION);
  return 0;
}

// Callers of the symbol, and not of the header's wrapper, have a structure that ends at `flags`.
int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
  if (!is_gid(port_num, index)) return minus_one_with(refuse_gid());
  *gid = Context::of(context).device().info.gid;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  if (!is_gid(port_num, gid_index) || flags != 0) return refuse_gid();
  copy_sized(
      entry, entry_size,
      ibv_gid_entry{Context::of(context).device().info.gid, gid_index, 1, IBV_GID_TYPE_ROCE_V2, 0});
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
  if (max_entries == 0) return -refuse(EINVAL, "the device has one GID; give room for one entry");
  const int error = _ibv_query_gid_ex(context, 1, 0, entries, flags, entry_size);
  return error != 0 ? -error : 1;
}

extern "C" int ibv_query_gid_type(ibv_context* /*context*/, uint8_t port_num, unsigned index,
                                  int* type) {
  if (!is_gid(port_num, index)) return minus_one_with(refuse_gid());
  *type = kSysfsRoceV2;
  return 0;
}

int ibv_query_pkey(ibv_context* /*context*/, uint8_t port_num, int index, __be16* pkey) {
  if (port_num != 1 || index != 0) {
    return minus_one_with(refuse(EINVAL, "the device has one P_Key; ask for port 1, index 0"));
  }
  *pkey = kDefaultPkey;
  return 0;
}

int ibv_get_pkey_index(ibv_context* /*context*/, uint8_t port_num, __be16 pkey) {
  if (port_num == 1 && pkey == kDefaultPkey) return 0;
  return minus_one_with(
      refuse(ENOENT, "the device has only the P_Key 0xffff, on port 1; use that"));
}

extern "C" const char* ibv_get_sysfs_path() { return "/sys"; }

extern "C" int ibv_read_sysfs_file(const char* directory, const char* file, char* text,
                                   size_t size) {
  std::array<char, PATH_MAX> path;
  snprintf(path.data(), path.size(), "%s/%s", directory, file);
  const Fd opened(open(path.data(), O_RDONLY | O_CLOEXEC));
  ssize_t length = opened && size > 0 ? read(opened.get(), text, size - 1) : -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (length >= 0) text[length] = '\0';
  return static_cast<int>(length);
}

// In units of 100 Mb/s.
extern "C" int ibv_query_port_speed(ibv_context* context, uint32_t port_num, uint64_t* speed) {
  if (port_num != 1) return refuse_port(port_num);
  Context& own = Context::of(context);
  const auto described = own.daemon.call(channel::DescribeDevice{own.index});
  if (described.error == 0) *speed = uint64_t{described.reply.gbps} * 10;
  return result(described.error);
}
