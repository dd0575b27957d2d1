mpi = dependency('ompi-c', required: false, kwargs: system)

mpi_programs = []
sliced_mpi_programs = []
if mpi.found()
  with_mpi = {'cpp_args': '-DOMPI_SKIP_MPICXX', 'dependencies': mpi}
  mpi_programs += executable('mpi_collectives', 'mpi_collectives.cc', kwargs: with_mpi)
  sliced_mpi_programs += executable(
    'mpi_all_reduce',
    'mpi_all_reduce.cc',
    include_directories: includes,
    build_by_default: not sanitized,
    kwargs: with_mpi,
  )
endif
