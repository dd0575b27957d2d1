cm_library = {
  'sources': daemon_client + files(
    'addrinfo.cc',
    'connect.cc',
    'endpoint.cc',
    'events.cc',
    'id.cc',
    'process.cc',
    'unsupported.c',
  ),
  'link_args': shim_link_arguments + [
    '-Wl,--version-script=' + meson.current_source_dir() / 'librdmacm.map',
  ],
  'link_depends': files('librdmacm.map'),
  'install_rpath': '$ORIGIN',
}
