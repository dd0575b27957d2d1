# A test whose program is not built fails, and names the missing package.
ranks = [
  executable('nccl_transfers', 'nccl_transfers.cc', dependencies: nccl_network),
  executable('nccl_topology', 'nccl_topology.cc', dependencies: nccl_network),
]

# Not has_header, whose answer Meson would remember after the package has been installed.
gloo_header = ['-E', '-include', 'gloo/transport/ibverbs/device.h', '-x', 'c++', '/dev/null']
gloo = cpp.find_library('gloo', required: false)
if gloo.found() and run_command(cpp.cmd_array(), gloo_header, check: false).returncode() == 0
  ranks += executable(
    'gloo_all_reduce',
    'gloo_all_reduce.cc',
    dependencies: [gloo, dependency('threads')],
    override_options: test_options,
  )
endif

test(
  'collectives',
  executable(
    'collectives_test',
    'collectives_test.cc',
    'nccl_test.cc',
    'run_test.cc',
    'ucx_test.cc',
    cpp_pch: precompiled_for_few['system_tests.h'],
    cpp_args: '-DBRAID_ONE_SIDED="@0@"'.format(meson.current_source_dir() / 'one_sided.py'),
    dependencies: system_support,
    override_options: test_options,
  ),
  depends: [braid, braidd, preload, ranks, mpi_programs],
  is_parallel: false,
  timeout: 1200,
)
