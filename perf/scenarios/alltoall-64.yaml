description: Each of 64 ranks sends a part of its 64 MiB to every other, all at once.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: alltoall
  ranks: 64
  placement: random
  message: 1MiB
  outstanding: 16
  bytes: 64MiB
duration: 50ms
targets:
  - {metric: efficiency, at_least: 0.90}
