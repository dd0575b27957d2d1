install_data('braidd.service', install_dir: 'lib/systemd/system')
install_data('braid.sysusers', install_dir: 'lib/sysusers.d', rename: 'braid.conf')
install_data(
  'cloud-vm.yaml',
  'eight-rails.yaml',
  'four-planes.yaml',
  'one-nic.yaml',
  'two-planes.yaml',
  install_dir: data_directory / 'examples',
)
install_subdir('cluster', install_dir: data_directory / 'examples')
