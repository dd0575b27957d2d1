project(
  'braid',
  'c',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')

# Designated initialisers leave fields at their defaults on purpose.
add_project_arguments(
  '-Wno-missing-field-initializers',
  '-Wshadow',
  '-DBRAID_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

includes = include_directories('.', 'include')

library_directory = 'lib/braid'
data_directory = 'share/braid'

install_subdir('include/braid', install_dir: get_option('includedir'))

subdir('transport')
subdir('drivers')
subdir('perf')
subdir('apps')
subdir('docs/examples')
subdir('test')
