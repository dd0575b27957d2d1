model = declare_dependency(
  link_with: static_library(
    'model',
    'schedule.cc',
    'stream.cc',
    'trial.cc',
    cpp_pch: precompiled_for_few['engine_tests.h'],
    dependencies: test_support,
  ),
  dependencies: test_support,
)

# The transport tests run a few hundred seeds of the same.
executable('model_check', 'main.cc', dependencies: model, override_options: test_options)
