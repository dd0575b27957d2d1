test(
  'dpdk_queues',
  executable(
    'dpdk_queues_test',
    'queues_test.cc',
    dependencies: [system_support, dpdk_driver],
    override_options: test_options,
  ),
  timeout: 600,
)
