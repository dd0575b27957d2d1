# Neither program's own code is on the packet path, and CLI11 is slow to optimise.
app_options = ['optimization=1']
cli11 = dependency('CLI11', kwargs: system)


daemon_config = declare_dependency(
  link_with: static_library(
    'daemon_config',
    'braidd/config.cc',
    'braidd/cores.cc',
    dependencies: drivers,
    override_options: app_options,
  ),
  dependencies: drivers,
)

braidd = executable(
  'braidd',
  'braidd/commands.cc',
  'braidd/listener.cc',
  'braidd/main.cc',
  'braidd/node.cc',
  'braidd/server.cc',
  'braidd/session.cc',
  'braidd/status.cc',
  dependencies: [cli11, daemon_config, dpdk_driver],
  override_options: app_options,
  install: true,
)

braid = executable(
  'braid',
  'braid/capture.cc',
  'braid/control.cc',
  'braid/job_settings.cc',
  'braid/lab.cc',
  'braid/lab_fabric.cc',
  'braid/lab_namespaces.cc',
  'braid/lab_plan.cc',
  'braid/lab_routers.cc',
  'braid/main.cc',
  'braid/planes.cc',
  'braid/run.cc',
  'braid/status.cc',
  'braid/watcher.cc',
  cpp_args: default_wire,
  link_depends: device_node,  # It is preloaded into what `braid run` starts.
  dependencies: [cli11, drivers, simulator, sweep, libpcap],
  override_options: app_options,
  install: true,
)

# All that it takes to run a program.
alias_target('runtime', braid, braidd, verbs_shim, cm_shim, device_node, sweep_end)
