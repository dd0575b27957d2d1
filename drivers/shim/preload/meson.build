preload_library = {
  'sources': files('anonymous_memory.cc', 'device_files.cc', 'held_files.cc'),
  'link_args': '-Wl,--version-script=' + meson.current_source_dir() / 'preload.map',
  'link_depends': files('preload.map'),
  'override_options': ['b_sanitize=none'],
}
