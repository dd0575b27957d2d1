description: A permutation of 1,024 hosts on a 1:1 fabric of three tiers.
fabric:
  pods: 8
  leaves: 8
  spines: 16
  cores: 8
  hosts_per_leaf: 16
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: permutation
  ranks: 1024
  placement: random
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 2400us
targets:
  - {metric: utilization, at_least: 0.92}
