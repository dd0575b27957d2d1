system = {'include_type': 'system'}
spdlog = dependency('spdlog', kwargs: system)
json = dependency('nlohmann_json', kwargs: system)
absl_format = dependency('absl_str_format', kwargs: system)

# Only the headers: the shim is the library, and the daemon calls no verbs.
verbs_headers = dependency('libibverbs', kwargs: system).partial_dependency(
  compile_args: true,
  includes: true,
)

driver_dependencies = [
  transport,
  absl_format,
  spdlog,
  json,
  verbs_headers,
  dependency('fmt', kwargs: system),
  dependency('yaml-cpp', kwargs: system),
  dependency('threads'),
]

drivers = declare_dependency(
  link_with: static_library(
    'drivers',
    'channel/socket.cc',
    'config/profile.cc',
    'config/units.cc',
    'config/yaml.cc',
    'memory/process_memory.cc',
    'net/frame.cc',
    'net/interface.cc',
    'net/neighbours.cc',
    'os/poller.cc',
    'os/system.cc',
    'port/capture.cc',
    'port/impairment.cc',
    dependencies: driver_dependencies,
  ),
  dependencies: driver_dependencies,
)

libdpdk = dependency('libdpdk', kwargs: system)

dpdk_driver = declare_dependency(
  link_with: static_library(
    'dpdk_driver',
    'dpdk/dpdk_port.cc',
    'dpdk/eal.cc',
    'dpdk/ethdev.cc',
    dependencies: [drivers, libdpdk],
  ),
  dependencies: [drivers, libdpdk.partial_dependency(link_args: true, links: true)],
)
