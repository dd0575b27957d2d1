# Linking the library puts it ahead of the C library, as preloading does.
test(
  'preload',
  executable(
    'preload_test',
    'anonymous_memory_test.cc',
    'device_files_test.cc',
    cpp_pch: precompiled_for_few['system_tests.h'],
    link_with: preload,
    dependencies: system_support,
    override_options: test_options,
  ),
  depends: [braid, braidd],
  is_parallel: false,
  timeout: 1200,
)
