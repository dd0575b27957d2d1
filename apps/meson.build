pugixml = dependency('pugixml', kwargs: system)

daemon_config = declare_dependency(
  link_with: static_library(
    'daemon_config',
    'common/config/cores.cc',
    'common/config/daemon_config.cc',
    'common/config/file_values.cc',
    'common/config/nic.cc',
    'common/config/port_config.cc',
    cpp_pch: precompiled_for_few['drivers.h'],
    dependencies: drivers,
    override_options: light_optimization,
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
    'braidd/node/port_faults.cc',
    'braidd/node/reload.cc',
    'braidd/server/server.cc',
    'braidd/server/session.cc',
    'braidd/admin/status.cc',
    cpp_pch: precompiled / 'programs.h',
    dependencies: daemon_dependencies,
    override_options: light_optimization,
  ),
  dependencies: daemon_dependencies,
)

braidd = executable(
  'braidd',
  'braidd/main.cc',
  dependencies: [cli11, daemon],
  link_args: daemon_link_arguments,
  override_options: light_optimization,
  install: true,
)

braid_commands = static_library(
  'braid_commands',
  'braid/admin/capture.cc',
  'braid/admin/control.cc',
  'braid/admin/planes.cc',
  'braid/admin/service.cc',
  'braid/admin/status.cc',
  'braid/admin/status_view.cc',
  'braid/host/doctor/doctor.cc',
  'braid/host/doctor/hardware.cc',
  'braid/host/doctor/programs.cc',
  'braid/host/topology.cc',
  'braid/lab/fabric.cc',
  'braid/lab/lab.cc',
  'braid/lab/namespaces.cc',
  'braid/lab/plan.cc',
  'braid/lab/routers.cc',
  'braid/run/job_settings.cc',
  'braid/run/run.cc',
  cpp_args: default_wire,
  cpp_pch: precompiled / 'programs.h',
  dependencies: [admin, daemon_config, libpcap, pugixml],
  override_options: light_optimization,
)

# The files that include CLI11 are one target, so that they share its precompiled header.
braid = executable(
  'braid',
  'braid/admin/command_line.cc',
  'braid/host/command_line.cc',
  'braid/lab/command_line.cc',
  'braid/main.cc',
  'braid/run/command_line.cc',
  cpp_args: default_wire,
  cpp_pch: precompiled / 'command_lines.h',
  link_with: braid_commands,
  link_depends: preload,  # It is preloaded into what `braid run` starts.
  dependencies: [cli11, drivers, perf_commands],
  override_options: light_optimization,
  install: true,
)

install_data('wireshark/metaroce.lua', install_dir: data_directory)
