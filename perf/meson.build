install_subdir('scenarios', install_dir: data_directory)

subdir('sim')
subdir('collectives')
subdir('micro')
