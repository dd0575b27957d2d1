test(
  'bench',
  executable('bench_test', 'bench_test.cc', dependencies: system_support, override_options: test_options),
  depends: [braid, braidd, preload, micro_programs],
  is_parallel: false,
  timeout: 1200,
)
