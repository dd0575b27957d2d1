// Finding, opening and closing devices.

#include "drivers/shim/verbs/context.h"

#include <fcntl.h>

#include <cstdio>
#include <span>

#include "drivers/shim/common/preload_interface.h"
#include "drivers/shim/verbs/job_variables.h"

namespace braid::shim {
namespace {

constexpr size_t kMaxDevices = 1024;  // Of all the daemons that a process meets in its life.

pthread_mutex_t devices_mutex = PTHREAD_MUTEX_INITIALIZER;
std::array<Device, kMaxDevices> devices;
uint32_t devices_known = 0;

[[gnu::constructor]] void guard_forks() { lock_across_forks<devices_mutex>(); }

Device* remember(const char* socket, const channel::DeviceInfo& info) {
  const Lock lock(devices_mutex);
  for (Device& known : std::span(devices).first(devices_known)) {
    if (known.info.name == info.name && known.info.guid == info.guid &&
        std::strcmp(known.socket.data(), socket) == 0) {
      return &known;
    }
  }
  if (devices_known == kMaxDevices) {
    return null_with(refuse(ENOMEM, "a process can know at most %zu devices; name fewer in %s",
                            kMaxDevices, channel::kDevicesVariable));
  }
  Device& device = devices[devices_known++];
  device.info = info;
  snprintf(device.socket.data(), device.socket.size(), "%s", socket);

  ibv_device& verbs = device.verbs;
  verbs.node_type = IBV_NODE_CA;
  verbs.transport_type = IBV_TRANSPORT_IB;
  snprintf(verbs.name, sizeof verbs.name, "%s", info.name.data());
  // UCX wants /dev/infiniband/<dev_name> to be a character device, and never opens it.
  snprintf(verbs.dev_name, sizeof verbs.dev_name, "../null");
  snprintf(verbs.dev_path, sizeof verbs.dev_path, BRAID_DEVICE_PATH);
  snprintf(verbs.ibdev_path, sizeof verbs.ibdev_path, "/sys/class/infiniband/%s", info.name.data());
  return &device;
}

// Takes the newest device of that name, since a restarted daemon may have given it another NIC.
const char* pci_address_of(const char* name) {
  const Lock lock(devices_mutex);
  for (uint32_t index = devices_known; index-- > 0;) {
    const channel::DeviceInfo& info = devices[index].info;
    if (std::strcmp(info.name.data(), name) == 0) return info.pci_address.data();
  }
  return nullptr;
}

int open_on_daemon(Context& context, const Device& device) {
  if (const int error = context.daemon.connect(device.socket.data())) return error;
  auto opened = context.daemon.call(channel::OpenDevice{device.info.name});
  if (opened.error != 0) return opened.error;

  context.header_memory =
      Mapping(opened.fds[0].get(), channel::ClientHeader::bytes_for(opened.reply.workers));
  if (!context.header_memory) return refuse_for_mapping();
  context.header_file = std::move(opened.fds[0]);
  struct flock whole_file{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  context.header().has_lock = fcntl(context.header_file.get(), F_SETLK, &whole_file) == 0 ? 1 : 0;
  if (const int error = context.events.open(std::move(opened.fds[1]))) {
    return refuse_for_descriptors(error);
  }
  context.event_sources.push_back(context.events.link);
  context.heartbeat = context.header().heartbeat.load();
  context.alive_at = read_clock(CLOCK_MONOTONIC_COARSE);
  context.workers = opened.reply.workers;
  context.index = opened.reply.index;
  context.shares_cores = opened.reply.shares_cores != 0;
  channel::dismiss_watcher(secure_getenv(channel::kWatcherVariable));
  return 0;
}

}  // namespace

uint8_t* Context::find_rings(const channel::RingPlace& place, const Fd& chunk) {
  const Lock lock(tables);
  Mapping& mapped = ring_chunks[place.chunk];
  if (!mapped) mapped = Mapping(chunk.get(), place.chunk_bytes);
  return mapped ? mapped.data() + place.offset : null_with(refuse_for_mapping());
}

DoorbellBit Context::doorbell_bit_for(uint32_t worker, uint32_t slot, Fd wake) {
  const Lock lock(tables);
  if (!wakes[worker]) wakes[worker] = std::move(wake);
  return {{&header().doorbell(worker), wakes[worker].get()}, slot};
}

int Context::start_copier(uint32_t worker, Fd staging, WorkerSignal signal) {
  Owned<Copier>& copier = copiers[worker];
  {
    const Lock lock(tables);
    if (copier == nullptr) {
      copier = Copier::start(std::move(staging), signal, shares_cores, gpu_memory.allocations());
    }
    if (copier == nullptr) return errno;
  }
  return gpu_memory.attach(copier->gpu());
}

void Context::explain_refused_class(const ibv_ah_attr& vector) const {
  static std::atomic<bool> explained = false;
  const channel::DeviceInfo& info = device().info;
  const int dscp = vector.grh.traffic_class >> 2;
  if (dscp == 0 || (info.refused_dscps >> dscp & 1) == 0 || explained.exchange(true)) return;
  complain(
      "traffic class %d (NCCL_IB_TC, UCX_IB_TRAFFIC_CLASS) is DSCP %d, which is not among %s's "
      "allowed_dscps; the default class is used",
      vector.grh.traffic_class, dscp, info.name.data());
}

}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

ibv_device** ibv_get_device_list(int* num_devices) {
  Daemon daemon;
  const char* socket = channel::socket_path();
  const uint32_t offered = daemon.connect(socket) == 0 ? daemon.hello().device_count : 0;
  auto** list = static_cast<ibv_device**>(std::calloc(offered + 1, sizeof(void*)));
  if (list == nullptr) return null_with(ENOMEM);

  int count = 0;
  for (uint32_t index = 0; index < offered; ++index) {
    const auto described = daemon.call(channel::DescribeDevice{index});
    Device* device = described.error == 0 ? remember(socket, described.reply) : nullptr;
    if (device != nullptr) list[count++] = &device->verbs;
  }
  if (braid_preload_set_device_lookup != nullptr) braid_preload_set_device_lookup(pci_address_of);
  explain_job_variables({list, static_cast<size_t>(count)});
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

void ibv_free_device_list(ibv_device** list) { std::free(static_cast<void*>(list)); }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

// The index is the kernel's, for netlink, and the kernel does not know the device.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

__be64 ibv_get_device_guid(ibv_device* device) { return Device::of(device).info.guid; }

ibv_context* ibv_open_device(ibv_device* device) {
  Owned<Context> context = make<Context>();
  if (context == nullptr) return null_with(ENOMEM);
  if (const int error = open_on_daemon(*context, Device::of(device))) return null_with(error);

  verbs_context& verbs = context->verbs;
  verbs.sz = sizeof verbs;
  verbs.context = {.device = device,
                   .cmd_fd = context->daemon.fd(),
                   .async_fd = context->events.fd(),
                   .num_comp_vectors = 1,
                   .mutex = PTHREAD_MUTEX_INITIALIZER,
                   .abi_compat = __VERBS_ABI_IS_EXTENDED};
  verbs.create_qp_ex = create_qp_ex;
  verbs.create_srq_ex = create_srq_ex;
  install_queries(verbs);
  install_polling(verbs);
  install_posting(verbs);
  install_extensions(verbs);
  install_refusals(verbs);
  return &context.release()->verbs.context;
}

// The daemon frees whatever the program has left, and is done with its memory before this returns.
// The copiers stop first, so that the daemon acknowledges all that they have stored.
int ibv_close_device(ibv_context* context) {
  Context& closing = Context::of(context);
  closing.closed = true;
  for (const Owned<Copier>& copier : closing.copiers) {
    if (copier != nullptr) copier->stop();
  }
  closing.daemon.call(channel::CloseDevice{});
  closing.gpu_memory.close();
  closing.release();
  return 0;
}
