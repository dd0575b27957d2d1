test(
  'udp',
  executable('udp_test', 'udp_test.cc', dependencies: system_support, override_options: test_options),
  depends: [braid, braidd],
  is_parallel: false,
  timeout: 600,
)
