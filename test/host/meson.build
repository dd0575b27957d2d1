# Braid as an operator meets it.
test(
  'host',
  executable(
    'host_test',
    'access_test.cc',
    'dissector_test.cc',
    'doctor_test.cc',
    'fake_node.cc',
    'manual_test.cc',
    'service_test.cc',
    'topology_test.cc',
    'two_devices.cc',
    'watching_test.cc',
    cpp_pch: precompiled / 'system_tests.h',
    dependencies: [system_support, libpcap, pugixml],
    override_options: ['optimization=0'],
  ),
  depends: [braid, braidd, preload, sweep_end, manual_pages],
  is_parallel: false,
  timeout: 1200,
)
