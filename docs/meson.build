subdir('examples')

manual_pages = []
foreach name, program : {'braid.1': braid, 'braidd.8': braidd}
  manual_pages += custom_target(
    output: name,
    command: [program, '--manual'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + name.split('.')[-1],
  )
endforeach

lowdown = find_program('lowdown', required: false)
foreach source, page : {
  'configuration.md': ['braidd.yaml', '5', 'the configuration of Braid\'s daemon'],
  'operating.md': ['braid-operating', '7', 'installing, running and watching Braid'],
}
  if lowdown.found()
    manual_pages += custom_target(
      input: source,
      output: page[0] + '.' + page[1],
      command: [find_program('to-manual'), lowdown, '@INPUT@', page, meson.project_version()],
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man' + page[1],
    )
  endif
endforeach

install_subdir(
  '.',
  install_dir: get_option('datadir') / 'doc/braid',
  exclude_files: ['meson.build', 'to-manual', 'examples/meson.build'],
)
