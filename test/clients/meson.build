# Clients that misbehave, each on a lab of its own.

# It may run set-uid, which the sanitizers cannot.
newcomer = executable('newcomer', 'newcomer.c', override_options: ['b_sanitize=none'])

test(
  'clients',
  executable(
    'clients_test',
    '../host/two_devices.cc',
    'charges_test.cc',
    'fixture.cc',
    'idle_test.cc',
    'limits_test.cc',
    'processes_test.cc',
    'requests_test.cc',
    cpp_pch: precompiled / 'system_tests.h',
    dependencies: system_support,
    override_options: ['optimization=0'],
  ),
  depends: [braid, braidd, newcomer],
  is_parallel: false,
  timeout: 1200,
)

test('channel_version', find_program('channel_version.py'))

# A program of its own, since each test lists two new devices and a process may list only 64.
test(
  'large_regions',
  executable(
    'large_regions_test',
    'fixture.cc',
    'large_regions_test.cc',
    cpp_pch: precompiled_for_few['system_tests.h'],
    dependencies: system_support,
    override_options: test_options,
  ),
  depends: [braid, braidd],
  is_parallel: false,
  timeout: 1200,
)
