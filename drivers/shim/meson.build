old_glibc = declare_dependency(
  sources: '../os/bare/old_glibc.c',
  compile_args: ['-include', meson.current_source_dir() / '../os/bare/old_glibc.h'],
  link_args: ['-Wl,--push-state,--no-as-needed,-l:libpthread.so.0,-l:libdl.so.2,--pop-state'],
)

# These libraries go into other people's processes, so they need only the C library: they are linked
# as C, and anything that wanted the C++ runtime would fail to link.
in_program = {
  'cpp_args': ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics', '-U_GLIBCXX_ASSERTIONS'],
  'link_language': 'c',
  'include_directories': includes,
  'dependencies': [old_glibc, verbs_headers],
  'install': true,
  'install_dir': library_directory,
}
daemon_client = files('../channel/socket.cc', 'common/daemon.cc', 'common/refusal.cc')
shim_link_arguments = ['-Wl,-Bsymbolic', '-Wl,-z,nodelete']

# Each folder describes its library. They are built here, because all must be in one directory.
subdir('verbs')
subdir('rdmacm')
subdir('preload')
verbs_shim = shared_library('ibverbs', soversion: '1', kwargs: in_program + verbs_library)
cm_shim = shared_library(
  'rdmacm',
  soversion: '1',
  link_with: verbs_shim,
  kwargs: in_program + cm_library,
)
preload = shared_library('braid-preload', kwargs: in_program + preload_library)
