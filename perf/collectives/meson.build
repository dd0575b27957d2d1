mpi = dependency('ompi-c', required: false, kwargs: system)

mpi_programs = []
if mpi.found()
  mpi_programs += executable(
    'mpi_collectives',
    'mpi_collectives.cc',
    cpp_args: '-DOMPI_SKIP_MPICXX',
    dependencies: mpi,
  )
endif
