install_subdir('scenarios', install_dir: data_directory)

subdir('sim')
subdir('sweep')
subdir('collectives')
subdir('nccl')
subdir('micro')
