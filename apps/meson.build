pugixml = dependency('pugixml', kwargs: system)

daemon_config = declare_dependency(
  link_with: static_library(
    'daemon_config',
    'braidd/config.cc',
    'braidd/cores.cc',
    'braidd/host.cc',
    'braidd/nic_name.cc',
    'braidd/port_config.cc',
    'braidd/written.cc',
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
    'braidd/caller.cc',
    'braidd/commands.cc',
    'braidd/listener.cc',
    'braidd/metrics.cc',
    'braidd/node.cc',
    'braidd/reload.cc',
    'braidd/server.cc',
    'braidd/session.cc',
    'braidd/status.cc',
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
  'braid/capture.cc',
  'braid/control.cc',
  'braid/doctor/doctor.cc',
  'braid/doctor/hardware.cc',
  'braid/doctor/programs.cc',
  'braid/job_settings.cc',
  'braid/lab.cc',
  'braid/lab_fabric.cc',
  'braid/lab_namespaces.cc',
  'braid/lab_plan.cc',
  'braid/lab_routers.cc',
  'braid/main.cc',
  'braid/planes.cc',
  'braid/run.cc',
  'braid/service.cc',
  'braid/status.cc',
  'braid/status_view.cc',
  'braid/topology.cc',
  'braid/watcher.cc',
  cpp_args: default_wire,
  cpp_pch: precompiled / 'programs.h',
  link_depends: preload,  # It is preloaded into what `braid run` starts.
  dependencies: [cli11, daemon_config, simulator, sweep, libpcap, pugixml],
  override_options: unhurried,
  install: true,
)

install_data('wireshark/metaroce.lua', install_dir: data_directory)
