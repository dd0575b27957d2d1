# What perf/benchmark runs.
google_benchmark = dependency('benchmark', kwargs: system)

lab_client = declare_dependency(link_with: [verbs_adapter, verbs_shim], dependencies: drivers)
all_reduce = executable('all_reduce', 'all_reduce.cc', dependencies: lab_client)

# A sanitized build is never measured.
measured = {'build_by_default': not sanitized}

# These have the packet path inside them, so they are linked as the daemon is.
like_the_daemon = measured + {'link_args': daemon_link_arguments}

micro_programs = [
  all_reduce,
  nccl_proxy,
  sliced_mpi_programs,
  executable('cores', 'cores.cc', dependencies: drivers, kwargs: measured),
  executable('engine', 'engine.cc', dependencies: [drivers, google_benchmark], kwargs: like_the_daemon),
  executable('queue_pairs', 'queue_pairs.cc', dependencies: [lab_client, cli11], kwargs: measured),
  executable('short_writes', 'short_writes.cc', dependencies: lab_client, kwargs: measured),
  executable('slow_pages', 'slow_pages.cc', dependencies: lab_client, kwargs: measured),
  executable('handoff', 'handoff.cc', dependencies: [drivers, google_benchmark], kwargs: measured),
  executable('tcp', 'tcp.cc', dependencies: drivers, kwargs: measured),
]
if get_option('dpdk')
  micro_programs += executable('wire', 'wire.cc', dependencies: dpdk_driver, kwargs: like_the_daemon)
endif

alias_target('benchmarks', micro_programs)
