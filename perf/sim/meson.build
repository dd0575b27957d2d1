simulator = declare_dependency(
  link_with: static_library(
    'simulator',
    'command.cc',
    'event_queue.cc',
    'fabric/fabric.cc',
    'fabric/link.cc',
    'fabric/switch.cc',
    'hosts/braid_transport.cc',
    'hosts/engine_host.cc',
    'hosts/transport.cc',
    'metrics.cc',
    'placement.cc',
    'report.cc',
    'scenario.cc',
    'simulation.cc',
    'workload.cc',
    cpp_pch: precompiled / 'drivers.h',
    dependencies: drivers,
  ),
  dependencies: drivers,
)

install_data('plot.py', install_dir: data_directory / 'sim')
