# Clients that misbehave, each on a lab of its own.

newcomer = executable('newcomer', 'newcomer.c')

clients_support = declare_dependency(
  link_with: static_library(
    'clients_support',
    'fixture.cc',
    dependencies: [system_support, copier],
    override_options: test_options,
  ),
  dependencies: [system_support, copier],
)

test(
  'clients',
  executable(
    'clients_test',
    '../host/two_devices.cc',
    'charges_test.cc',
    'idle_test.cc',
    'limits_test.cc',
    'processes_test.cc',
    'requests_test.cc',
    cpp_pch: precompiled / 'system_tests.h',
    dependencies: clients_support,
    override_options: ['optimization=0'],
  ),
  depends: [braid, braidd, newcomer],
  is_parallel: false,
  timeout: 1200,
)

test('channel_version', find_program('channel_version.py'))

# Programs of their own, since each test lists two new devices and a process may list only 64.
foreach name : ['copiers', 'large_regions']
  test(
    name,
    executable(
      name + '_test',
      name + '_test.cc',
      dependencies: clients_support,
      override_options: test_options,
    ),
    depends: [braid, braidd],
    is_parallel: false,
    timeout: 1200,
  )
endforeach
