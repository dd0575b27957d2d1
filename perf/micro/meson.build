# What perf/benchmark runs beside perftest and iperf3.
google_benchmark = dependency('benchmark', kwargs: system)

micro_programs = [
  executable('engine', 'engine.cc', dependencies: [drivers, google_benchmark]),
  executable(
    'queue_pairs',
    'queue_pairs.cc',
    link_with: [verbs_adapter, verbs_shim],
    dependencies: drivers,
  ),
  executable('handoff', 'handoff.cc', dependencies: [drivers, google_benchmark]),
  executable('tcp', 'tcp.cc', dependencies: drivers),
]
if get_option('dpdk')
  micro_programs += executable('wire', 'wire.cc', dependencies: dpdk_driver)
endif

alias_target('benchmarks', micro_programs)
