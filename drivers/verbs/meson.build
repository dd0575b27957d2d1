# The shim goes into other people's processes, so it needs only the C library: it is linked as C,
# and anything that wanted the C++ runtime would fail to link.
shim_arguments = ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics', '-U_GLIBCXX_ASSERTIONS']

old_glibc = declare_dependency(
  sources: '../os/old_glibc.c',
  compile_args: ['-include', meson.current_source_dir() / '../os/old_glibc.h'],
  link_args: ['-Wl,--push-state,--no-as-needed,-l:libpthread.so.0,-l:libdl.so.2,--pop-state'],
)

imitated = get_option('imitate')
if libibverbs.found()
  imitated += libibverbs.get_variable('libdir') / 'libibverbs.so.1'
endif
private_symbols = custom_target(
  output: ['private.c', 'private.map'],
  command: [find_program('private-symbols'), '@OUTPUT@', imitated],
  depend_files: 'private-symbols.txt',
)

verbs_shim = shared_library(
  'ibverbs',
  '../channel/socket.cc',
  'address.cc',
  'backing_file.cc',
  'carried.cc',
  'context.cc',
  'cq.cc',
  'cq_extended.cc',
  'daemon.cc',
  'descriptor_index.cc',
  'event_source.cc',
  'events.cc',
  'extensions.cc',
  'job_variables.cc',
  'memory.cc',
  'memory_map.cc',
  'names.cc',
  'orphan.cc',
  'post.cc',
  'post_extended.cc',
  'qp.cc',
  'query.cc',
  'refusal.cc',
  'srq.cc',
  'unsupported.c',
  'unsupported_operations.cc',
  private_symbols[0],
  soversion: '1',
  cpp_args: shim_arguments,
  link_language: 'c',
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'libibverbs.map',
    '-Wl,--version-script=' + private_symbols[1].full_path(),
    '-Wl,-Bsymbolic',
    '-Wl,-z,nodelete',
  ],
  link_depends: ['libibverbs.map', private_symbols[1]],
  include_directories: includes,
  dependencies: [old_glibc, verbs_headers],
  install: true,
  install_dir: library_directory,
)

# These two are built here because all three must be in one directory.
preload = shared_library(
  'braid-preload',
  '../preload/anonymous_memory.cc',
  '../preload/device_files.cc',
  '../preload/held_files.cc',
  cpp_args: shim_arguments,
  link_language: 'c',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / '../preload/preload.map'],
  link_depends: '../preload/preload.map',
  include_directories: includes,
  dependencies: old_glibc,
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: library_directory,
)

cm_shim = shared_library(
  'rdmacm',
  '../channel/socket.cc',
  '../rdmacm/addrinfo.cc',
  '../rdmacm/connect.cc',
  '../rdmacm/endpoint.cc',
  '../rdmacm/events.cc',
  '../rdmacm/id.cc',
  '../rdmacm/process.cc',
  '../rdmacm/refusal.cc',
  '../rdmacm/unsupported.c',
  'daemon.cc',
  'refusal.cc',
  soversion: '1',
  cpp_args: shim_arguments,
  link_language: 'c',
  link_with: verbs_shim,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / '../rdmacm/librdmacm.map',
    '-Wl,-Bsymbolic',
    '-Wl,-z,nodelete',
  ],
  link_depends: '../rdmacm/librdmacm.map',
  include_directories: includes,
  dependencies: [old_glibc, verbs_headers],
  install: true,
  install_dir: library_directory,
  install_rpath: '$ORIGIN',
)
