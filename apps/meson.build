pugixml = dependency('pugixml', kwargs: system)

daemon_config = declare_dependency(
  link_with: static_library(
    'daemon_config',
    '../drivers/config/daemon_config.cc',
    '../drivers/config/cores.cc',
    '../drivers/os/host.cc',
    '../drivers/config/nic_name.cc',
    '../drivers/config/port_config.cc',
    '../drivers/config/file_values.cc',
    dependencies: drivers,
    override_options: unhurried,
  ),
  dependencies: drivers,
)

# All but main, so that the fuzzers can link it.
daemon_dependencies = [
  daemon_config,
  dpdk_driver,
  dependency('libsystemd', kwargs: system),
  dependency('prometheus-cpp-pull', kwargs: system),
]
daemon = declare_dependency(
  link_with: static_library(
    'daemon',
    'braidd/node/caller.cc',
    'braidd/admin/commands.cc',
    'braidd/server/listener.cc',
    'braidd/node/metrics.cc',
    'braidd/node/node.cc',
    'braidd/node/reload.cc',
    'braidd/server/server.cc',
    'braidd/server/session.cc',
    'braidd/admin/status.cc',
    cpp_pch: precompiled / 'programs.h',
    dependencies: daemon_dependencies,
    override_options: unhurried,
  ),
  dependencies: daemon_dependencies,
)

braidd = executable(
  'braidd',
  'braidd/main.cc',
  dependencies: [cli11, daemon],
  link_args: daemon_link_arguments,
  override_options: unhurried,
  install: true,
)

braid = executable(
  'braid',
  'braid/admin/capture.cc',
  'braid/admin/control.cc',
  'braid/host/doctor/doctor.cc',
  'braid/host/doctor/hardware.cc',
  'braid/host/doctor/programs.cc',
  'braid/run/job_settings.cc',
  'braid/lab/lab.cc',
  'braid/lab/fabric.cc',
  'braid/lab/namespaces.cc',
  'braid/lab/plan.cc',
  'braid/lab/routers.cc',
  'braid/main.cc',
  'braid/admin/planes.cc',
  'braid/run/run.cc',
  'braid/admin/service.cc',
  'braid/admin/status.cc',
  'braid/admin/status_view.cc',
  'braid/host/topology.cc',
  'braid/run/watcher.cc',
  cpp_args: default_wire,
  cpp_pch: precompiled / 'programs.h',
  link_depends: preload,  # It is preloaded into what `braid run` starts.
  dependencies: [cli11, daemon_config, simulator, sweep, libpcap, pugixml],
  override_options: unhurried,
  install: true,
)

install_data('wireshark/metaroce.lua', install_dir: data_directory)
