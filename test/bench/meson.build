test(
  'bench',
  executable('bench_test', 'bench_test.cc', dependencies: system_support, override_options: test_options),
  depends: [braid, braidd, preload, sanitized ? [] : micro_programs],
  is_parallel: false,
  timeout: 1200,
)

test(
  'verdicts',
  python,
  args: [unittest, 'judging_test'],
  env: {'PYTHONPATH': meson.project_source_root() / 'perf'},
  workdir: meson.current_source_dir(),
  timeout: 600,
)

test(
  'bench_workers',
  python,
  args: [unittest, 'workers_test'],
  env: {'PYTHONPATH': meson.project_source_root() / 'perf', 'BRAID_TEST_BUILD': meson.project_build_root()},
  depends: [braid, braidd, preload, sanitized ? [] : micro_programs],
  workdir: meson.current_source_dir(),
  is_parallel: false,
  timeout: 1200,
)
