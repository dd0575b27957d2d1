test(
  'transport',
  executable(
    'transport_test',
    'base_test.cc',
    'codec_test.cc',
    'conformance_test.cc',
    'congestion_test.cc',
    'errors_test.cc',
    'garbage_test.cc',
    'messages_test.cc',
    'multipath_test.cc',
    'ordering_test.cc',
    'pair.cc',
    'random_test.cc',
    'receiver_test.cc',
    'recovery_test.cc',
    'rnr_test.cc',
    'tracker_test.cc',
    cpp_args: '-DBRAID_CONFORMANCE_PAGE="@0@"'.format(
      meson.project_source_root() / 'docs/conformance.md',
    ),
    dependencies: test_support,
    # The time goes to the engine, and optimising this much GoogleTest takes minutes.
    override_options: ['optimization=1'],
  ),
  timeout: 600,
)
