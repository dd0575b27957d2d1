cli11 = dependency('CLI11', kwargs: system)
spdlog = dependency('spdlog', kwargs: system)
json = dependency('nlohmann_json', kwargs: system)
libpcap = dependency('libpcap', kwargs: system)
absl_format = dependency('absl_str_format', kwargs: system)

driver_dependencies = [
  transport,
  absl_format,
  dependency('absl_node_hash_map', kwargs: system),
  spdlog,
  json,
  verbs_headers,
  dependency('fmt', kwargs: system),
  dependency('yaml-cpp', kwargs: system),
  dependency('threads'),
]

layout = static_library(
  'layout',
  'os/layout.cc',
  cpp_args: [
    '-DBRAID_BIN_TO_PROGRAMS="../@0@"'.format(get_option('bindir').split('/')[-1]),
    '-DBRAID_BIN_TO_LIBRARIES="../@0@"'.format(library_directory),
    '-DBRAID_BIN_TO_DATA="../@0@"'.format(data_directory),
    '-DBRAID_SOURCE="@0@"'.format(meson.project_source_root()),
  ],
  include_directories: includes,
)

drivers = declare_dependency(
  link_with: static_library(
    'drivers',
    'channel/socket.cc',
    'control/cm/backlog.cc',
    'control/cm/event_channel.cc',
    'control/cm/handshake.cc',
    'control/cm/manager.cc',
    'control/cm/address_table.cc',
    'config/profile.cc',
    'config/units.cc',
    'config/yaml.cc',
    'common/account.cc',
    'worker/client_view.cc',
    'control/client.cc',
    'control/client_queues.cc',
    'control/client_mrs.cc',
    'queues/completion_queue.cc',
    'control/device.cc',
    'common/event_socket.cc',
    'worker/handoff.cc',
    'control/client_workers.cc',
    'control/management_qp.cc',
    'queues/qp/paths.cc',
    'queues/qp/rc_qp.cc',
    'queues/qp/qp_rules.cc',
    'common/ring_arena.cc',
    'queues/qp/ud_queue.cc',
    'queues/verbs_codes.cc',
    'worker/watch_list.cc',
    'queues/work_queue.cc',
    'worker/worker.cc',
    'memory/copier_waker.cc',
    'memory/mapped_file.cc',
    'memory/mapped_mover.cc',
    'memory/staged_mover.cc',
    'port/ip/frame.cc',
    'port/ip/interface.cc',
    'port/ip/kernel_link.cc',
    'port/ip/neighbour_table.cc',
    'port/ip/neighbours.cc',
    'os/host.cc',
    'os/poller.cc',
    'os/process.cc',
    'os/scheduling.cc',
    'os/system.cc',
    'port/capture.cc',
    'port/faults/impairment.cc',
    'port/faults/loss_model.cc',
    'port/udp/inbox.cc',
    'port/udp/outbox.cc',
    'port/udp/socket.cc',
    'port/udp/udp_port.cc',
    cpp_args: packet_path_arguments,
    cpp_pch: precompiled / 'drivers.h',
    link_with: layout,
    dependencies: driver_dependencies,
  ),
  dependencies: driver_dependencies,
)

admin = declare_dependency(
  link_with: static_library(
    'admin',
    'admin/control.cc',
    dependencies: drivers,
    override_options: light_optimization,
  ),
  dependencies: drivers,
)

if get_option('dpdk')
  libdpdk = dependency('libdpdk', kwargs: system)
  dpdk_sources = [
    'port/dpdk/binding.cc',
    'port/dpdk/choices.cc',
    'port/dpdk/dpdk_port.cc',
    'port/dpdk/eal.cc',
    'port/dpdk/ethdev.cc',
    'port/dpdk/flow_rules.cc',
    'port/dpdk/kernel_sockets.cc',
    'port/dpdk/reconnection.cc',
  ]
else
  libdpdk = declare_dependency()
  dpdk_sources = ['port/dpdk/absent.cc']
endif

dpdk_driver = declare_dependency(
  link_with: static_library(
    'dpdk_driver',
    dpdk_sources,
    cpp_args: packet_path_arguments,
    cpp_pch: precompiled / 'drivers.h',
    dependencies: [drivers, libdpdk, libpcap],
  ),
  dependencies: [drivers, libpcap, libdpdk.partial_dependency(link_args: true, links: true)],
)
