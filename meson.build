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

sanitized = get_option('b_sanitize') != 'none'
fuzzing = get_option('b_sanitize').contains('address') and cpp.get_id() == 'clang'
if sanitized
  subdir('test/sanitizers')
else
  # Invariants are asserted in the sanitized builds.
  add_project_arguments('-DNDEBUG', language: 'cpp')
endif

# For code that is off the packet path. CLI11 and JSON are slow to optimise.
light_optimization = sanitized ? ['optimization=0'] : ['optimization=1']

precompiled = meson.current_source_dir() / 'config/precompiled'

# GCC takes as long to precompile a header as it then saves on seven files, and Clang on two.
precompiled_for_few = {}
foreach header : ['drivers.h', 'engine_tests.h', 'system_tests.h']
  precompiled_for_few += {header: cpp.get_id() == 'clang' ? precompiled / header : []}
endforeach

# Without these, GCC inlines nothing that is exported, clears 100 bytes with a slow string instruction,
# jumps through tables, reads with one wide load what narrow stores have only just written, and
# prefetches for reading what is about to be written.
packet_path_arguments = cpp.get_supported_arguments(
  '-fno-semantic-interposition',
  '-mtune=skylake',
  '-fno-jump-tables',
  '-fno-tree-slp-vectorize',
  '-mprfchw',
)

# The daemon is optimised across the packet path's files as it is linked. Their objects hold machine
# code too, so that the tests and tools link quickly without that. The code is made at the link,
# so the link needs the packet path's -O3 too. With `b_lto`, Meson does all this for every target.
daemon_link_arguments = []
if cpp.get_id() == 'gcc' and not sanitized and not get_option('b_lto')
  packet_path_arguments += ['-flto', '-ffat-lto-objects']
  add_project_link_arguments('-fno-use-linker-plugin', language: 'cpp')
  daemon_link_arguments = ['-fuse-linker-plugin', '-flto=auto', '-O3']
endif

includes = include_directories('.', 'include')

library_directory = 'lib/braid'
data_directory = 'share/braid'

install_subdir('include/braid', install_dir: get_option('includedir'))

default_wire = '-DBRAID_DEFAULT_WIRE="@0@"'.format(get_option('dpdk') ? 'vhost' : 'udp')

system = {'include_type': 'system'}

# Only the headers: the shim is the library, and the daemon calls no verbs.
libibverbs = dependency('libibverbs', required: false, kwargs: system)
verbs_headers = libibverbs.partial_dependency(compile_args: true, includes: true)
cpp.has_header('infiniband/verbs.h', dependencies: verbs_headers, required: true)

# The shims, which need nothing else.
subdir('drivers/shim')
if get_option('shims_only')
  subdir_done()
endif

subdir('transport')
subdir('drivers')
subdir('perf')
subdir('apps')
subdir('config')
subdir('docs')

# All that is installed, which is all that it takes to run a program.
alias_target('runtime', braid, braidd, verbs_shim, cm_shim, preload, sweep_end, gpu_check, manual_pages)
if get_option('tests')
  subdir('test')
endif
