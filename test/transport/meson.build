test(
  'transport',
  executable(
    'transport_test',
    'random_test.cc',
    dependencies: test_support,
  ),
  timeout: 600,
)
