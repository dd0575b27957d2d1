# The shim goes into other people's processes, so it needs only the C library: it is linked as C,
# and anything that wanted the C++ runtime would fail to link.
shim_arguments = ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics', '-U_GLIBCXX_ASSERTIONS']

old_glibc = declare_dependency(
  sources: '../os/bare/old_glibc.c',
  compile_args: ['-include', meson.current_source_dir() / '../os/bare/old_glibc.h'],
  link_args: ['-Wl,--push-state,--no-as-needed,-l:libpthread.so.0,-l:libdl.so.2,--pop-state'],
)

imitated = get_option('imitate')
if libibverbs.found()
  imitated += libibverbs.get_variable('libdir') / 'libibverbs.so.1'
endif
private_symbols = custom_target(
  output: ['private.c', 'private.map'],
  command: [find_program('verbs/symbols/private-symbols'), '@OUTPUT@', imitated],
  depend_files: 'verbs/symbols/private-symbols.txt',
)

verbs_shim = shared_library(
  'ibverbs',
  '../channel/socket.cc',
  'verbs/address.cc',
  'verbs/mr/backing_file.cc',
  'verbs/context.cc',
  'verbs/cq.cc',
  'verbs/cq_extended.cc',
  'common/daemon.cc',
  'verbs/mr/descriptor_index.cc',
  'common/event_source.cc',
  'verbs/events.cc',
  'verbs/extensions.cc',
  'verbs/job_variables.cc',
  'verbs/mr/mr.cc',
  'verbs/mr/memory_map.cc',
  'verbs/names.cc',
  'verbs/orphan.cc',
  'verbs/post.cc',
  'verbs/post_extended.cc',
  'verbs/qp.cc',
  'verbs/query.cc',
  'common/refusal.cc',
  'verbs/srq.cc',
  'verbs/symbols/unsupported.c',
  'verbs/unsupported_operations.cc',
  private_symbols[0],
  soversion: '1',
  cpp_args: shim_arguments,
  link_language: 'c',
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'verbs/symbols/libibverbs.map',
    '-Wl,--version-script=' + private_symbols[1].full_path(),
    '-Wl,-Bsymbolic',
    '-Wl,-z,nodelete',
  ],
  link_depends: ['verbs/symbols/libibverbs.map', private_symbols[1]],
  include_directories: includes,
  dependencies: [old_glibc, verbs_headers],
  install: true,
  install_dir: library_directory,
)

# These two are built here because all three must be in one directory.
preload = shared_library(
  'braid-preload',
  'preload/anonymous_memory.cc',
  'preload/device_files.cc',
  'preload/held_files.cc',
  cpp_args: shim_arguments,
  link_language: 'c',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'preload/preload.map'],
  link_depends: 'preload/preload.map',
  include_directories: includes,
  dependencies: old_glibc,
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: library_directory,
)

cm_shim = shared_library(
  'rdmacm',
  '../channel/socket.cc',
  'rdmacm/addrinfo.cc',
  'rdmacm/connect.cc',
  'rdmacm/endpoint.cc',
  'rdmacm/events.cc',
  'rdmacm/id.cc',
  'rdmacm/process.cc',
  'rdmacm/refusal.cc',
  'rdmacm/unsupported.c',
  'common/daemon.cc',
  'common/refusal.cc',
  soversion: '1',
  cpp_args: shim_arguments,
  link_language: 'c',
  link_with: verbs_shim,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'rdmacm/librdmacm.map',
    '-Wl,-Bsymbolic',
    '-Wl,-z,nodelete',
  ],
  link_depends: 'rdmacm/librdmacm.map',
  include_directories: includes,
  dependencies: [old_glibc, verbs_headers],
  install: true,
  install_dir: library_directory,
  install_rpath: '$ORIGIN',
)
