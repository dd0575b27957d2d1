# These tests are clients of real daemons, through the shim.
system_support = declare_dependency(
  link_with: [
    static_library(
      'system_support',
      '../support/lab.cc',
      '../support/stream.cc',
      '../support/verbs.cc',
      cpp_pch: precompiled_for_few['system_tests.h'],
      dependencies: [test_support, drivers],
      override_options: test_options,
    ),
    cm_shim,
    verbs_shim,
  ],
  dependencies: [test_support, drivers],
)

test(
  'system',
  executable(
    'system_test',
    'commands_test.cc',
    'extensions_test.cc',
    'interfaces_test.cc',
    'paths_test.cc',
    'planes_test.cc',
    'programs_test.cc',
    'random_test.cc',
    'rdmacm_test.cc',
    'reduce_test.cc',
    'refusals_test.cc',
    'registration_test.cc',
    'roce_settings_test.cc',
    'shared_memory_test.cc',
    'srq_test.cc',
    'ucx_needs_test.cc',
    'ud_test.cc',
    'verbs_test.cc',
    'workers_test.cc',
    cpp_pch: precompiled / 'system_tests.h',
    dependencies: [system_support, libpcap],
    override_options: test_options,
  ),
  depends: [all_reduce, braid, braidd, examples, manual_pages],
  is_parallel: false,
  timeout: 1200,
)
