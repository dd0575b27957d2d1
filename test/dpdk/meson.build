# DPDK starts once in a process, and the fake NIC takes the place of all real ones.
dpdk_tests = {
  'ethdev': ['ethdev_test.cc', 'fake_nic.cc'],
  'queues': ['queues_test.cc'],
}

foreach name, sources : dpdk_tests
  test(
    'dpdk_' + name,
    executable(
      'dpdk_@0@_test'.format(name),
      sources,
      dependencies: [system_support, dpdk_driver, libdpdk],
      override_options: test_options,
    ),
    timeout: 600,
  )
endforeach

test(
  'network',
  executable(
    'network_test',
    'routed_test.cc',
    dependencies: system_support,
    override_options: test_options,
  ),
  depends: [braid, braidd],
  is_parallel: false,
  timeout: 1200,
)
