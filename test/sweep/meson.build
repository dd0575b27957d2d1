test(
  'sweep',
  executable(
    'sweep_test',
    'figures_test.cc',
    'sweep_test.cc',
    cpp_pch: precompiled_for_few['system_tests.h'],
    dependencies: [system_support, sweep],
    override_options: test_options,
  ),
  depends: [braid, braidd, sweep_end],
  is_parallel: false,
  timeout: 600,
)
