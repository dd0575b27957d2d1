# What perf/benchmark runs.
google_benchmark = dependency('benchmark', kwargs: system)

lab_client = declare_dependency(link_with: [verbs_adapter, verbs_shim], dependencies: drivers)
all_reduce = executable('all_reduce', 'all_reduce.cc', dependencies: lab_client)

micro_programs = [
  all_reduce,
  nccl_proxy,
  executable('cores', 'cores.cc', dependencies: drivers),
  executable('engine', 'engine.cc', dependencies: [drivers, google_benchmark]),
  executable('queue_pairs', 'queue_pairs.cc', dependencies: [lab_client, cli11]),
  executable('short_writes', 'short_writes.cc', dependencies: lab_client),
  executable('handoff', 'handoff.cc', dependencies: [drivers, google_benchmark]),
  executable('tcp', 'tcp.cc', dependencies: drivers),
]
if get_option('dpdk')
  micro_programs += executable('wire', 'wire.cc', dependencies: dpdk_driver)
endif

alias_target('benchmarks', micro_programs)
