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
