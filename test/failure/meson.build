small_pools = shared_module('small_pools', 'small_pools.c', override_options: ['b_sanitize=none'])

# A program of its own, since the rdma_cm library keeps to one daemon for as long as that lives.
test(
  'failure',
  executable(
    'failure_test',
    'failure_test.cc',
    cpp_args: [
      '-DBRAID_SMALL_POOLS="@0@"'.format(small_pools.full_path()),
      '-DBRAID_HAS_DPDK=@0@'.format(get_option('dpdk')),
    ],
    dependencies: system_support,
    override_options: test_options,
  ),
  depends: [braid, braidd, small_pools],
  is_parallel: false,
  timeout: 1200,
)

test(
  'soak',
  executable(
    'soak_test',
    'soak.cc',
    'soak_client.cc',
    cpp_pch: precompiled_for_few['system_tests.h'],
    dependencies: system_support,
    override_options: test_options,
  ),
  args: ['3s'],
  depends: [braid, braidd],
  is_parallel: false,
  timeout: 600,
)
