# The top folder has the command, its schedule, and what it shares with the programs in end/.
# rigs/ runs a turn on one transport, and results/ turns the samples into figures and files.
sweep_common = static_library(
  'sweep_common',
  'daemon.cc',
  'end/job_output.cc',
  'end/payloads.cc',
  'link.cc',
  'pattern.cc',
  'trial.cc',
  dependencies: admin,
  override_options: light_optimization,
)

# Only programs that measure load the shim.
verbs_adapter = static_library(
  'verbs_adapter',
  'end/adapter.cc',
  link_with: verbs_shim,
  dependencies: drivers,
  override_options: light_optimization,
)
sweep_end = executable(
  'braid-sweep-end',
  'end/connection.cc',
  'end/job_runner.cc',
  'end/main.cc',
  'end/tcp_end.cc',
  'end/verbs_end.cc',
  cpp_pch: precompiled_for_few['drivers.h'],
  link_with: [sweep_common, verbs_adapter, verbs_shim],
  dependencies: drivers,
  override_options: light_optimization,
  install: true,
  install_dir: library_directory,
  install_rpath: '$ORIGIN',
)

sweep = declare_dependency(
  link_with: static_library(
    'sweep',
    'command.cc',
    'options.cc',
    'results/conditions.cc',
    'results/notes.cc',
    'results/output.cc',
    'results/report.cc',
    'results/results.cc',
    'results/statistics.cc',
    'results/table.cc',
    'rigs/braid_rig.cc',
    'rigs/cluster.cc',
    'rigs/job_rig.cc',
    'rigs/lab.cc',
    'rigs/pair.cc',
    'rigs/remote.cc',
    'rigs/sim_rig.cc',
    'rigs/tcp_rig.cc',
    'rigs/user.cc',
    'schedule.cc',
    cpp_args: default_wire,
    cpp_pch: precompiled / 'programs.h',
    link_with: sweep_common,
    dependencies: simulator,
    override_options: light_optimization,
  ),
  dependencies: simulator,
)

install_data('plot.py', 'result_file.py', install_dir: data_directory / 'sweep')
