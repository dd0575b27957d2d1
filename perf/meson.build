install_subdir('scenarios', install_dir: data_directory)

subdir('sim')
subdir('sweep')
subdir('collectives')
subdir('nccl')
subdir('micro')
subdir('gpu_memory')

# `braid sim` and `braid sweep`. ThreadSanitizer's tests use neither, so its build leaves them out.
if get_option('b_sanitize') == 'thread'
  perf_commands = declare_dependency(compile_args: '-DBRAID_WITHOUT_PERF')
else
  perf_commands = declare_dependency(sources: files('cli/command_line.cc'), dependencies: sweep)
endif
