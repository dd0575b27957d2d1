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
    'cm/backlog.cc',
    'cm/event_channel.cc',
    'cm/handshake.cc',
    'cm/manager.cc',
    'cm/manager_addresses.cc',
    'config/profile.cc',
    'config/units.cc',
    'config/yaml.cc',
    'config/yaml_outline.cc',
    'device/account.cc',
    'device/attachment.cc',
    'device/client.cc',
    'device/client_queues.cc',
    'device/client_regions.cc',
    'device/completion_queue.cc',
    'device/device.cc',
    'device/event_socket.cc',
    'device/handoff.cc',
    'device/intake.cc',
    'device/ledger.cc',
    'device/management_qp.cc',
    'device/paths.cc',
    'device/qp.cc',
    'device/qp_rules.cc',
    'device/request_budget.cc',
    'device/ring_arena.cc',
    'device/srq.cc',
    'device/tag_queue.cc',
    'device/telemetry.cc',
    'device/ud_queue.cc',
    'device/verbs_codes.cc',
    'device/watch_list.cc',
    'device/work_queue.cc',
    'device/worker.cc',
    'memory/mapped_file.cc',
    'memory/process_memory.cc',
    'net/frame.cc',
    'net/icmp.cc',
    'net/interface.cc',
    'net/kernel_link.cc',
    'net/neighbour_table.cc',
    'net/neighbours.cc',
    'os/poller.cc',
    'os/process.cc',
    'os/scheduling.cc',
    'os/system.cc',
    'port/capture.cc',
    'port/impairment.cc',
    'port/loss_model.cc',
    'port/qp_faults.cc',
    'udp/inbox.cc',
    'udp/link.cc',
    'udp/outbox.cc',
    'udp/socket.cc',
    'udp/udp_port.cc',
    cpp_args: packet_path_arguments,
    cpp_pch: precompiled / 'drivers.h',
    link_with: layout,
    dependencies: driver_dependencies,
  ),
  dependencies: driver_dependencies,
)

if get_option('dpdk')
  libdpdk = dependency('libdpdk', kwargs: system)
  dpdk_sources = [
    'dpdk/attachment.cc',
    'dpdk/choices.cc',
    'dpdk/dpdk_port.cc',
    'dpdk/eal.cc',
    'dpdk/ethdev.cc',
    'dpdk/flow_rules.cc',
    'dpdk/kernel_sockets.cc',
    'dpdk/reconnection.cc',
  ]
else
  libdpdk = declare_dependency()
  dpdk_sources = ['dpdk/absent.cc']
endif

dpdk_driver = declare_dependency(
  link_with: static_library(
    'dpdk_driver',
    dpdk_sources,
    cpp_args: packet_path_arguments,
    dependencies: [drivers, libdpdk, libpcap],
  ),
  dependencies: [drivers, libpcap, libdpdk.partial_dependency(link_args: true, links: true)],
)
