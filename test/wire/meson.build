wire_sources = ['floods_test.cc', 'packets_test.cc', 'played_peer.cc', 'witness.cc']
if get_option('dpdk')
  wire_sources += 'frames_test.cc'
endif

test(
  'wire',
  executable(
    'wire_test',
    wire_sources,
    cpp_pch: precompiled_for_few['system_tests.h'],
    dependencies: system_support,
    override_options: test_options,
  ),
  depends: [braid, braidd],
  is_parallel: false,
  timeout: 1200,
)
