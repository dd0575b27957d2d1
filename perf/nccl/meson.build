nccl_network = declare_dependency(
  link_with: static_library('nccl_network', 'library.cc', 'network.cc', include_directories: includes),
  include_directories: includes,
  dependencies: dependency('dl'),
)

nccl_proxy = executable('nccl_proxy', 'proxy.cc', dependencies: [nccl_network, drivers])
