# Under ThreadSanitizer: the tests in which threads share something, in the daemon or in a shim.
threads_test = executable(
  'threads_test',
  '../drivers/late_mover_test.cc',
  '../drivers/workers_test.cc',
  '../system/interfaces_test.cc',
  '../system/rdmacm_test.cc',
  '../system/workers_test.cc',
  cpp_pch: precompiled / 'system_tests.h',
  dependencies: system_support,
  override_options: test_options,
)
test('threads', threads_test, timeout: 1200)
alias_target('threaded', threads_test, braid, braidd, preload)
