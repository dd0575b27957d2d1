description: The ring of allreduce-64, with each step in four messages so that latency can be hidden.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: allreduce
  ranks: 64
  placement: random
  message: 256KiB
  outstanding: 16
  bytes: 64MiB
duration: 50ms
targets:
  - {metric: efficiency, at_least: 0.90}
