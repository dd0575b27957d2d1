gpu_check = executable(
  'braid-gpu-check',
  'main.cc',
  dependencies: [lab_client, dependency('dl')],
  override_options: light_optimization,
  install: true,
  install_dir: library_directory,
  install_rpath: '$ORIGIN',
)
