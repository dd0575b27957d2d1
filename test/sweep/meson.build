test(
  'sweep',
  executable(
    'sweep_test',
    'figures_test.cc',
    'job_test.cc',
    'sweep_test.cc',
    cpp_pch: precompiled_for_few['system_tests.h'],
    dependencies: [system_support, sweep],
    override_options: test_options,
  ),
  depends: [braid, braidd, sweep_end],
  is_parallel: false,
  timeout: 600,
)

test(
  'sweep-plot',
  python,
  args: [unittest, 'plot_test'],
  env: {'PYTHONPATH': meson.project_source_root() / 'perf/sweep'},
  workdir: meson.current_source_dir(),
  timeout: 600,
)
