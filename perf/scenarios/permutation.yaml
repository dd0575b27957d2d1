description: Each of 64 hosts sends to one other and receives from one, on a 1:1 fabric.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: permutation
  ranks: 64
  placement: random
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 2ms
targets:
  - {metric: utilization, at_least: 0.92}
