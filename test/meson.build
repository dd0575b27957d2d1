gtest = [
  dependency('gtest_main', include_type: 'system'),
  dependency('gmock', include_type: 'system'),
]

# Optimising GoogleTest's macros takes longer than running them. What the tests drive is optimised.
test_options = ['optimization=0']

test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    'support/fake_host.cc',
    'support/test_bed.cc',
    'support/workload.cc',
    cpp_pch: precompiled_for_few['engine_tests.h'],
    dependencies: [transport, gtest],
  ),
  dependencies: [transport, gtest],
)

# The shim does not export its copier, so tests that have no shim link its objects.
copier = declare_dependency(
  link_with: static_library(
    'copier',
    objects: verbs_shim.extract_objects(copier_sources, 'common/refusal.cc'),
  ),
)

# Verbose, so that test/run sees each test and each skip.
python = find_program('/usr/bin/python3')
unittest = ['-B', '-m', 'unittest', '--verbose']

subdir('model')
subdir('transport')
subdir('drivers')
subdir('sim')
subdir('cuda')
subdir('system')
subdir('failure')
subdir('sweep')
subdir('udp')
subdir('wire')
if get_option('dpdk')
  subdir('dpdk')
endif
subdir('preload')
subdir('collectives')
subdir('bench')
subdir('host')
subdir('clients')
subdir('checks')
if fuzzing
  subdir('fuzz')
endif
if get_option('b_sanitize') == 'thread'
  subdir('threads')
endif
