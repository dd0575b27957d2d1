test(
  'sim',
  executable(
    'sim_test',
    'model_test.cc',
    'rivals_test.cc',
    'scenario_test.cc',
    cpp_args: '-DBRAID_SOURCE="@0@"'.format(meson.project_source_root()),
    cpp_pch: precompiled_for_few['system_tests.h'],
    dependencies: [simulator, gtest],
    override_options: test_options,
  ),
  timeout: 600,
)
