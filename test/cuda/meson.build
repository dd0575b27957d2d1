# It has a folder of its own, which a test can put on a program's LD_LIBRARY_PATH.
stand_in_cuda = shared_library(
  'cuda',
  'contexts.cc',
  'memory.cc',
  'streams.cc',
  soversion: '1',
  include_directories: includes,
  override_options: light_optimization,
)
