test(
  'checks',
  python,
  args: [unittest, 'layout_test', 'summary_test'],
  workdir: meson.current_source_dir(),
  timeout: 600,
)
