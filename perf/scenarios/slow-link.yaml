description: Every host sends across the spines, and one of the four runs at a tenth of its speed.
fabric:
  leaves: 4
  spines: 4
  hosts_per_leaf: 4
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: permutation
  ranks: 16
  placement: apart
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 2ms
faults:
  - {spine: 0, rate: 40G}
targets:
  - {metric: utilization, at_least: 0.90}
